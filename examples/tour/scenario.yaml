version: 1
steps:
  - {at: 1.0, type: set_param, name: setpoint.value, value: 200}
  - {at: 2.0, type: disturb, signal: motor.load_torque, value: 0.01, duration_s: 0.6}
  - {at: 3.2, type: set_variant, name: brisk}
  - {at: 3.4, type: set_param, name: setpoint.value, value: 120}
  - {at: 4.4, type: swap_profile, name: emulator}
  - {at: 4.6, type: arm}
  - {at: 6.2, type: fault, target: speed, kind: dropout, duration_s: 0.6}
  - {at: 7.2, type: clear}
  - {at: 7.4, type: arm}
  - {at: 8.8, type: swap_profile, name: sim}
checks:
  - {signal: speed, from: 1.7, to: 2.0, min: 195, max: 205}
  - {signal: speed, from: 9.6, to: 10.0, min: 118, max: 122}
