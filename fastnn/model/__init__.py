"""A network with its weights, and the ways to run it."""
