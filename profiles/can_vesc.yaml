# A VESC in current control. Turn its status messages on first: see docs/can-vesc.md.
version: 1
devices:
  motor:
    driver: can.vesc
    bus: {interface: socketcan, channel: can0, bitrate: 500000}
    node_id: 10
    pole_pairs: 7
    torque_constant: 0.0306 # N m/A: 8.27 divided by the motor's rpm/V
    timeout_ms: 250         # the timeout that is set on the drive
sensors:
  speed: {channel: motor.velocity, min: -300, max: 300}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
twin: can_sim.yaml
