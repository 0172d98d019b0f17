# A CANopen drive in cyclic torque mode. Put in its own EDS file and units: see docs/can-cia402.md.
version: 1
devices:
  motor:
    driver: can.cia402
    bus: {interface: socketcan, channel: can0, bitrate: 1000000}
    node_id: 1
    eds: can_drive.eds
    counts_per_rev: 4096
    velocity_unit: rpm
    timeout_ms: 250
sensors:
  speed: {channel: motor.velocity, min: -300, max: 300}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
twin: can_sim.yaml
