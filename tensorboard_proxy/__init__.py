"""One private TensorBoard, reached through the Jupyter server or through a kernel's own port."""
