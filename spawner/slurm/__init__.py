"""The hub's calls to Slurm."""
