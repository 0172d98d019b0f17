devices:
  motor: {preset: qube_servo_2, counts_per_rev: 2048}
sensors:
  speed: {channel: motor.velocity}
actuators:
  drive: {channel: motor.voltage, min: -12, max: 12}
