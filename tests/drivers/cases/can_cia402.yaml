devices:
  motor:
    driver: can.cia402
    bus: {interface: socketcan, channel: can0, bitrate: 1000000}
    node_id: 2
    eds: ../../../profiles/can_drive.eds
    counts_per_rev: 4096
    velocity_unit: counts/s
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.target_velocity, min: -100, max: 100}
