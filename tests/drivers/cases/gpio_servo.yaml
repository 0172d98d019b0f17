devices:
  arm: {driver: gpio.servo, pin: 18, heartbeat_pin: 26, timeout_ms: 400}
actuators:
  angle: {channel: arm.target_position, min: -0.7, max: 0.7}
