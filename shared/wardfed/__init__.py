"""The wardfed library: everything that needs no network."""
