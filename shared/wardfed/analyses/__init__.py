"""Studies that give figures and no model, each behind `Analysis`."""
