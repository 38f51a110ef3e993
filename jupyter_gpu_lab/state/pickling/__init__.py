"""Writes and reads a graph of named values."""
