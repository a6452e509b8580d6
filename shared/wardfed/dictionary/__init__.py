"""The clinical variables that wardfed knows: their units, ranges and codes."""
