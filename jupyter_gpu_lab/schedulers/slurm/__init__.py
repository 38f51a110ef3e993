"""Slurm, through its client commands. Their delimited text is stable; their JSON is not."""
