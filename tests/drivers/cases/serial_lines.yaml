devices:
  motor:
    driver: serial.lines
    port: /dev/ttyACM0
    baud: 115200
    boot_ms: 20000
    lines: "pos={position} rpm={velocity:.1f}"
    period_ms: 10
    scale: {velocity: 0.10472}
    command: "V{voltage:.2f}"
    command_ms: 5
    stop: "S"
    timeout_ms: 400
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.voltage, min: -12, max: 12}
