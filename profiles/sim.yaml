# A simulated QUBE-Servo 2.
version: 1
devices:
  motor: {preset: qube_servo_2, damping: 1e-6}
sensors:
  speed: {channel: motor.velocity}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  voltage: {channel: motor.voltage, min: -12, max: 12}
