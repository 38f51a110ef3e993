"""A private file with no name, which a worker inherits, also into an image."""

import os


def open_nameless() -> int:
    """Its descriptor. It is in memory, unless Python was built for an old libc, as conda's is."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gpulab", 0)
    import tempfile

    with tempfile.TemporaryFile() as file:
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return descriptor
