"""The cases of meaning again, with each marked cell run by `--live` and then pulled."""

import pytest
from conftest import open_workspace
from support.cases import CASES, Difference, read_cases, run_plainly
from support.harness import RESET

pytestmark = [pytest.mark.slow, pytest.mark.long]

# These look for what no pull from live workers brings back: see docs/live-variables.md.
STAYS_THERE = {
    *("del", "a handler's name is deleted", "xdel, who and reset"),
    "what the job changes or assigns comes back",
    *("assigns and prints", "underscore"),
    *("working directory and environment", "the time zone and the locale"),
    *("sentinels and singletons", "an attribute set on a library"),
    "an own module that the job is the first to import",
    *("backward in another cell", "a mapped array", "a weak proxy"),
}


@pytest.fixture(scope="module")
def kernels(request, shared_local):
    for other in open_workspace(request, "local"):
        live = shared_local.kernel(anew=True)
        live.ok("%alloc --time 60")
        yield other.kernel(anew=True), live


def cases():
    return [pytest.param(c, id=str(c)) for c in read_cases(CASES) if c.name not in STAYS_THERE]


@pytest.mark.parametrize("case", cases())
def test_same_as_plain(kernels, case):
    plain, live = kernels
    plain.ok(RESET)
    live.ok(RESET)
    live.ok("%%submit --live\n%reset -f")
    said = ""
    for cell, expected in zip(case.cells, run_plainly(case, plain), strict=True):
        actual = live.run(("%%submit --live\n" if cell.is_submitted else cell.magic) + cell.code)
        said += actual.said
        assert actual.meaning == expected.meaning, str(Difference(cell, expected, actual, said))
        if cell.is_submitted:
            said += live.ok("%alloc pull").said
