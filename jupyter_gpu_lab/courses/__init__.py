"""Courses: their files, rosters, Slurm set-up and usage. Nothing here talks to Slurm or the hub."""
