"""mpi4py. Importing `mpi4py.MPI` starts MPI, which a kernel that never asked for it must not do."""

from .base import Library

LIBRARY = Library("mpi4py", modules_with_effects=("mpi4py.MPI",))
