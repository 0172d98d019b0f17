version: 1
devices:
  motor: {preset: qube_servo_2, damping: 1e-6}
sensors:
  speed: {channel: motor.velocity, max_age_ms: 250}
actuators:
  voltage: {channel: motor.voltage, min: -12, max: 12}
params:
  setpoint.value: {min: -250, max: 250, unit: rad/s}
  pid.P: {min: 0, max: 0.5}
  pid.I: {min: 0, max: 5}
variants:
  gentle: {pid.P: 0.02, pid.I: 0.2}
  brisk: {pid.P: 0.15, pid.I: 1.5}
