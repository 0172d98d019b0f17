devices:
  meter: {driver: i2c.ina226, shunt_resistance: 0.01}
sensors:
  current: {channel: meter.current, max_age_ms: 400}
