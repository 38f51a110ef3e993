"""A search's trial, on its node. `leading` is the leader's part, and `scoring` the worker's."""
