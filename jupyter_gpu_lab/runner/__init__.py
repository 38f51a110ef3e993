"""The node's side. A leader starts a supervisor for each rank, and each of those a worker."""
