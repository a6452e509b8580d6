"""Plain tables, long or wide."""
