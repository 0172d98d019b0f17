devices:
  motor:
    driver: can.vesc
    bus: {interface: socketcan, channel: can0, bitrate: 1000000}
    node_id: 10
    pole_pairs: 7
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.duty, min: -0.3, max: 0.3}
