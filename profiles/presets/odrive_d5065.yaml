# ODrive D5065, 270 rpm/V: a brushless motor as its DC equivalent, from ODrive's own figures.
driver: sim.dc_motor
resistance: 0.039      # per phase
inductance: 15.7e-6    # per phase
torque_constant: 0.0306
inertia: 1e-4          # estimate
