"""Sensor chips on I2C and SPI. Their transfers take too long for a tick."""
