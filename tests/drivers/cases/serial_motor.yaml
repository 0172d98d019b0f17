devices:
  motor: {driver: serial.motor, port: /dev/ttyACM0, supply_voltage: 12, counts_per_rev: 2048, timeout_ms: 400, boot_ms: 20000}
sensors:
  speed: {channel: motor.velocity}
actuators:
  drive: {channel: motor.voltage, min: -12, max: 12}
