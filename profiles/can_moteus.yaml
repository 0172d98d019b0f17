# A moteus in torque control, on CAN FD: see docs/can-moteus.md.
version: 1
devices:
  motor:
    driver: can.moteus
    bus: {interface: socketcan, channel: can0, bitrate: 1000000, data_bitrate: 5000000, fd: true}
    node_id: 1
    timeout_ms: 250
sensors:
  speed: {channel: motor.velocity, min: -300, max: 300}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
twin: can_sim.yaml
