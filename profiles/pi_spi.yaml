# A BTS7960 behind an outside watchdog, a fast encoder on an LS7366R, an INA226 and an MCP3008.
# docs/gpio.md and docs/sensors.md have the wiring.
version: 1
devices:
  motor:
    driver: gpio.hbridge
    bridge: bts7960
    supply_voltage: 12
    in1_pin: 18          # needs dtoverlay=pwm-2chan
    in2_pin: 19
    enable_pin: 25
    heartbeat_pin: 26
    watchdog_pin: 20
  shaft: {driver: spi.ls7366r, bus: /dev/spidev0.0, counts_per_rev: 4096}
  adc: {driver: spi.mcp3008, bus: /dev/spidev0.1, inputs: [0], rate_hz: 100}
  meter: {driver: i2c.ina226, shunt_resistance: 0.01}
sensors:
  speed: {channel: shaft.velocity, min: -400, max: 400}
  position: {channel: shaft.position}
  current: {channel: meter.current}
  knob: {channel: adc.ch0}
actuators:
  voltage: {channel: motor.voltage, min: -12, max: 12}
trips:
  motor: {feedback: shaft}
twin: sim.yaml
