# The tour only ever runs this against the emulator. Its limits are long, to suit a busy laptop.
version: 1
devices:
  motor: {driver: serial.motor, port: /dev/ttyACM0, supply_voltage: 12, counts_per_rev: 2048, timeout_ms: 400}
sensors:
  speed: {channel: motor.velocity, min: -400, max: 400, max_age_ms: 250}
actuators:
  voltage: {channel: motor.voltage, min: -12, max: 12}
twin: sim.yaml
params:
  setpoint.value: {min: -250, max: 250, unit: rad/s}
  pid.P: {min: 0, max: 0.5}
  pid.I: {min: 0, max: 5}
variants:
  gentle: {pid.P: 0.02, pid.I: 0.2}
  brisk: {pid.P: 0.15, pid.I: 1.5}
