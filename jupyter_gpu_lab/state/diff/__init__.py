"""Finds what a job changed in its inputs, and makes the same changes to the originals."""
