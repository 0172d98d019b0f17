"""Stand-ins for real devices, with simulated motors behind them, in real time."""
