"""One forward pass of a 200 MB model, and ipyparallel's engines to compare it on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MODEL = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(12)])
x = torch.randn(8, 2048)
"""
FORWARD = """
with torch.no_grad():
    y = model(x).sum()
print(y.item())
"""


@contextmanager
def engines(kernel: Any, count: int) -> Iterator[None]:
    """On the kernel's own host. Under it, %%px runs a cell on all of them."""
    kernel.ok(
        "import ipyparallel\n"
        f"px_cluster = ipyparallel.Cluster(n={count}, log_level=40)\n"
        "px_cluster.start_and_connect_sync(activate=True)"
    )
    try:
        yield
    finally:
        kernel.ok("px_cluster.stop_cluster_sync()")
