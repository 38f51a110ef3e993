"""The backends. Each has a submitting half, `base.Backend`, and a node's, `node.JobEnvironment`."""
