devices:
  adc: {driver: spi.mcp3008, inputs: [0, 3], rate_hz: 200}
sensors:
  knob: {channel: adc.ch0, max_age_ms: 400}
