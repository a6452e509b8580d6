"""The built-in backbones for clinical records."""
