"""Cells in a held allocation: a forward pass beside `%%px`, and a trivial cell beside bare sbatch.

The second needs Slurm's own scheduling delay: sudo tools/test-cluster up --default-delay
"""

from forward import FORWARD, MODEL, engines
from measuring import FLOOR, compare, timed, workspace

SUBMIT = "%%submit --wait --gpus 1\n"

with workspace() as place:
    kernel = place.kernel()
    kernel.ok(FLOOR + "%alloc --gpus 1 --time 30 --wait")
    if "batch_sched_delay" in place.command("scontrol", "show", "config").stdout:
        print("The trivial cell is left out: the cluster was not started with --default-delay.")
    else:
        compare(
            "A trivial cell",
            21,
            {
                "bare sbatch": lambda: timed(kernel, "floor('answer = 1 + 1')"),
                "in an allocation": lambda: timed(kernel, SUBMIT + "answer = 1 + 1"),
            },
        )
    kernel.ok(MODEL)
    with engines(kernel, 1):
        kernel.ok("%%px" + MODEL)
        print(f"The first forward pass takes {timed(kernel, SUBMIT + FORWARD):.2f} s")
        compare(
            "One forward pass of a 200 MB model",
            15,
            {
                "%%px": lambda: timed(kernel, "%%px" + FORWARD),
                "in an allocation": lambda: timed(kernel, SUBMIT + FORWARD),
            },
        )
