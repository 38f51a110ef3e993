"""The node's side of `--stop-idle` and `--notify`."""
