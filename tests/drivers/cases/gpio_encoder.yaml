devices:
  shaft: {driver: gpio.encoder, a_pin: 17, b_pin: 27, counts_per_rev: 256}
sensors:
  position: {channel: shaft.position, max_age_ms: 400}
