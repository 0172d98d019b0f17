devices:
  motor:
    driver: can.moteus
    bus: {interface: socketcan, channel: can0, bitrate: 1000000, fd: true}
    node_id: 1
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.target_velocity, min: -100, max: 100}
