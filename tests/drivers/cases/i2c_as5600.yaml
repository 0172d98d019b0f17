devices:
  shaft: {driver: i2c.as5600, rate_hz: 200}
sensors:
  position: {channel: shaft.position, max_age_ms: 400}
