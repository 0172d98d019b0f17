# A simulated brushless motor, driven by torque. It is the twin of the other can_ profiles.
version: 1
devices:
  motor: {preset: odrive_d5065, damping: 2e-4, supply_voltage: 24, current_limit: 20}
sensors:
  speed: {channel: motor.velocity}
  position: {channel: motor.position}
  current: {channel: motor.current}
actuators:
  torque: {channel: motor.torque, min: -0.2, max: 0.2}
