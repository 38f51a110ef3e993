"""The node's side of `state`: makes a process look as the notebook did, and stores its changes."""
