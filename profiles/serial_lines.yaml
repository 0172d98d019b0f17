# A motor behind your own sketch, which prints "12.345,98.765" and takes "V3.50".
version: 1
devices:
  motor:
    driver: serial.lines
    port: /dev/ttyACM0
    baud: 115200
    lines: "{position},{velocity}"
    period_ms: 5
    command: "V{voltage:.2f}"
    command_ms: 5
    stop: "S"
    timeout_ms: 100     # only if the sketch really stops by itself; if not, unprotected: true
sensors:
  speed: {channel: motor.velocity, min: -400, max: 400}
  position: {channel: motor.position}
actuators:
  voltage: {channel: motor.voltage, min: -12, max: 12}
twin: sim.yaml
