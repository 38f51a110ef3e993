"""A trivial cell in a held allocation, beside bare sbatch.

Start the cluster with Slurm's own scheduling delay: sudo tools/test-cluster up --default-delay
"""

import sys

from measuring import FLOOR, compare, timed, workspace

with workspace() as place:
    if "batch_sched_delay" in place.command("scontrol", "show", "config").stdout:
        sys.exit(__doc__)
    kernel = place.kernel()
    kernel.ok(FLOOR + "%alloc --gpus 1 --time 30 --wait")
    compare(
        "A trivial cell",
        21,
        {
            "bare sbatch": lambda: timed(kernel, "floor('answer = 1 + 1')"),
            "in an allocation": lambda: timed(kernel, "%%submit --wait --gpus 1\nanswer = 1 + 1"),
        },
    )
