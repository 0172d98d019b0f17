devices:
  motor:
    driver: can.odrive
    bus: {interface: socketcan, channel: can0, bitrate: 1000000}
    node_id: 3
    firmware: 0.5
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.target_velocity, min: -100, max: 100}
