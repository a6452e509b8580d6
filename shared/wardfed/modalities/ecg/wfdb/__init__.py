"""PhysioNet's WFDB format."""
