"""What a run ends in, and how it is stored."""
