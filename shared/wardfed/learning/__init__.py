"""The algorithms, each written as a series of private sums."""
