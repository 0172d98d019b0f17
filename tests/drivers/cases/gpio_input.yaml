devices:
  limit: {driver: gpio.input, pin: 22}
sensors:
  limit: {channel: limit.level}
