"""How calls reach the sites, and who may make or answer them."""
