devices:
  shaft: {driver: spi.ls7366r, counts_per_rev: 2048, rate_hz: 200}
sensors:
  position: {channel: shaft.position, max_age_ms: 400}
