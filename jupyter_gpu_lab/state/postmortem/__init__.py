"""Copies of a failed job's variables, for a debugger.

A result must come back whole. Here some of an object is worth more than none, so whatever is too
large or cannot be pickled is replaced, at any depth, by a placeholder that says why.
"""
