"""Moves a notebook's objects to a job as one graph, and their changes back in place."""
