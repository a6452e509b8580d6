"""`wardfed site`, and what its commands show."""
