# An ODrive axis in torque control. Set its watchdog first: see docs/can-odrive.md.
version: 1
devices:
  motor:
    driver: can.odrive
    bus: {interface: socketcan, channel: can0, bitrate: 250000}
    node_id: 0
    firmware: "0.6"
    timeout_ms: 250         # the watchdog that is set on the drive
sensors:
  speed: {channel: motor.velocity, min: -300, max: 300}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
twin: can_sim.yaml
