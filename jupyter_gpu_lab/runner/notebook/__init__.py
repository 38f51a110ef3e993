"""Runs a whole notebook. The worker drives a kernel through nbclient, and keeps the copy."""
