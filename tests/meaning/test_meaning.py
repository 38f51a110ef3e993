"""The promise: each case in cases/ shows the same when its marked cells are submitted.

They share kernels, so each undoes what it does to a library. support/cases.py describes the files.
"""

import sys

import pytest
from conftest import open_workspace
from support.cases import CASES, first_difference, read_cases, run_plainly
from support.harness import RESET

pytestmark = pytest.mark.slow


def all_cases():
    for case in read_cases(CASES):
        is_refused = "linked list" in case.name and sys.version_info[:2] in ((3, 12), (3, 13))
        marks = pytest.mark.xfail(is_refused, reason="see docs/limits.md", strict=True)
        yield pytest.param(case, id=str(case), marks=marks)


@pytest.fixture(scope="module")
def kernels(request, shared_local):
    for other in open_workspace(request, "local"):
        yield other.kernel(anew=True), shared_local.kernel(anew=True)


@pytest.fixture(scope="module")
def stock_kernels(request):
    """With Python's usual collector, since some cases depend on when garbage is freed."""
    for one in open_workspace(request, "local"):
        for other in open_workspace(request, "local"):
            del one.environment["PYTHONPATH"], other.environment["PYTHONPATH"]
            yield one.kernel(), other.kernel()


@pytest.mark.parametrize("case", list(all_cases()))
def test_same_as_plain(kernels, stock_kernels, case):
    plain, submitting = stock_kernels if case.topic == "language" else kernels
    for kernel in (plain, submitting):
        kernel.ok(RESET)
    difference = first_difference(case, submitting, run_plainly(case, plain))
    assert not difference, str(difference)
