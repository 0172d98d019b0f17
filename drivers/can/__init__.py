"""Motor controllers on a CAN bus, through python-can."""
