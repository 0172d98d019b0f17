devices:
  button: {driver: gpio.estop, pin: 16}
sensors:
  pressed: {channel: button.pressed}
