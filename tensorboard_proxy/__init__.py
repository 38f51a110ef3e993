"""One private TensorBoard for each user, reached only through their Jupyter server."""
