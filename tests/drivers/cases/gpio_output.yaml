devices:
  relay: {driver: gpio.output, pin: 22, heartbeat_pin: 26, timeout_ms: 400}
actuators:
  relay: {channel: relay.level, min: 0, max: 1}
