"""How calls from the aggregator reach the site."""
