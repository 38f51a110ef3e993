"""Reads code, to learn which variables and modules it uses."""
