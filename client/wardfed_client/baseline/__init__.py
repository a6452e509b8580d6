"""The best that one hospital can do alone: a stacked ensemble, tuned by a particle swarm. Nothing here is private."""
