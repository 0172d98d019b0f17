# An L298N behind an outside watchdog, an AS5600 on the shaft, an INA219 and an e-stop button.
# docs/gpio.md and docs/sensors.md have the wiring.
version: 1
devices:
  motor:
    driver: gpio.hbridge
    bridge: l298n
    supply_voltage: 10   # 12 V, less the bridge's drop
    pwm_pin: 18
    in1_pin: 23
    in2_pin: 24
    heartbeat_pin: 26
    watchdog_pin: 20
  shaft: {driver: i2c.as5600}
  meter: {driver: i2c.ina219, shunt_resistance: 0.1}
  button: {driver: gpio.estop, pin: 16}
sensors:
  speed: {channel: shaft.velocity, min: -400, max: 400}
  position: {channel: shaft.position}
  current: {channel: meter.current}
actuators:
  voltage: {channel: motor.voltage, min: -10, max: 10}
trips:
  motor: {feedback: shaft}
twin: sim.yaml
