"""Starts a JupyterHub user's server through Slurm."""
