# A drive that is known only by its DBC file. Put in your own: see docs/can-dbc.md.
version: 1
devices:
  motor:
    driver: can.dbc
    bus: {interface: socketcan, channel: can0, bitrate: 500000}
    dbc: can_drive.dbc
    inputs:
      velocity: {signal: Status.Speed, scale: 0.10471976}   # from rpm
      position: {signal: Angle.Turns, scale: 6.28318531}
      current: Status.Current
    outputs:
      torque: Command.Torque
    safe: {Command.Enable: 0}
    armed: {Command.Enable: 1}
    counters: [Command.Counter]
    faults: [Status.Fault]
    timeout_ms: 250         # the timeout that is set on the drive
sensors:
  speed: {channel: motor.velocity, min: -300, max: 300}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
twin: can_sim.yaml
