"""The schema of a study."""
