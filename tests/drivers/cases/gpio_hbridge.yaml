devices:
  motor:
    driver: gpio.hbridge
    bridge: tb6612
    supply_voltage: 12
    pwm_pin: 18
    in1_pin: 23
    in2_pin: 24
    enable_pin: 25
    heartbeat_pin: 26
    timeout_ms: 400
    encoder: {a_pin: 17, b_pin: 27, counts_per_rev: 256}
sensors:
  speed: {channel: motor.velocity, max_age_ms: 400}
actuators:
  drive: {channel: motor.voltage, min: -12, max: 12}
