"""`--ssh` over a link with 50 ms of round-trip delay, against the login node and against scp.

sudo .venv/bin/python benchmarks/ssh.py [ROUNDS [MEBIBYTES]]
"""

import sys
import time
from functools import partial
from typing import Any

from measuring import CLUSTER_CONF, compare, timed
from support.ssh import open_bed

DELAY = 0.05
CELL = "%%submit --wait --time 10m {}\nanswer = 1 + 1"
LARGE = "%%submit --ssh cluster --wait --time 10m --mem 4G\nanswer = int(data[-1])"


def trivial(rounds: int, there: Any, here: Any) -> None:
    rivals = {
        "from the login node": partial(timed, there, CELL.format("")),
        "from the laptop": partial(timed, here, CELL.format("--ssh cluster")),
    }
    for run in rivals.values():
        run()
    compare("A trivial cell", rounds, rivals)
    there.ok("%alloc --time 10m --wait")
    here.ok("%alloc --ssh cluster --time 10m --wait")
    for run in rivals.values():
        run()
    compare("A trivial cell in an allocation", rounds, rivals)
    for kernel in (there, here):
        kernel.ok("%alloc release")


def large(rounds: int, size: int, host: Any, here: Any) -> None:
    """Both times are whole: ours includes the queue, the job and its answer."""
    laptop, file = host.laptop, host.laptop.cwd / "data"
    new_data = f"data = numpy.random.default_rng().integers(0, 2**63, {size // 8})"
    here.ok(f"import numpy\n{new_data}\ndata.tofile('data')\ndel data")
    repeats = []

    def scp() -> float:
        began = time.perf_counter()
        laptop.ok("scp", "-q", file, f"{host.name}:data", timeout=1200)
        seconds = time.perf_counter() - began
        (host.private / "data").unlink()
        return seconds

    def first() -> float:
        here.ok(new_data)
        seconds, before = timed(here, LARGE), host.wire.sent["up"]
        repeats.append((timed(here, LARGE), host.wire.sent["up"] - before))
        here.ok("del data\n%jobs rm --all")
        return seconds

    compare(f"A first input of {size / 2**20:,.0f} MiB", rounds, {"scp": scp, "%%submit": first})
    seconds, sent = max(repeats, key=lambda repeat: repeat[1])
    print(f"Its repeat sent at most {sent / 1000:,.0f} kB on the wire, and took {seconds:.2f} s")


def main(rounds: int = 9, mebibytes: int = 1024) -> None:
    if not CLUSTER_CONF.exists():
        sys.exit("Start the test cluster first: sudo tools/test-cluster up")
    with open_bed() as bed:
        host = bed.cluster
        del bed.laptop.environment["PYTHONPATH"]  # the tests' quick starts
        host.trust_key()  # for scp
        host.connect()
        host.wire.delay = DELAY
        here = bed.laptop.kernel()
        if rounds:
            trivial(rounds, host.kernel(), here)
        if mebibytes:
            large(max(rounds // 3, 1), mebibytes * 2**20, host, here)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
