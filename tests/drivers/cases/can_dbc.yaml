devices:
  motor:
    driver: can.dbc
    bus: {interface: socketcan, channel: can0, bitrate: 1000000}
    dbc: ../../../profiles/can_drive.dbc
    inputs: {velocity: {signal: Status.Speed, scale: 0.10471976}}
    outputs: {torque: Command.Torque}
    safe: {Command.Enable: 0}
    armed: {Command.Enable: 1}
    faults: [Status.Fault]
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.torque, min: -0.004, max: 0.004}
