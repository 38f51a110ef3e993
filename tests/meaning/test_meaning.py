"""The promise: each case in cases/ shows the same when its marked cells are submitted.

A case is `### name`, then cells between lines of `---`. A cell that starts with `@` is submitted.
A cell that is meant to raise ends with a line such as `# raises ValueError`. Any other must not
raise, or a typo would pass by failing alike on both sides.
"""

import re
import sys
from pathlib import Path

import pytest
from conftest import open_workspace
from support.harness import RESET

pytestmark = pytest.mark.slow


def read_cases():
    for path in sorted(Path(__file__).parent.with_name("cases").glob("*.txt")):
        blocks = re.split(r"^### (.*)\n", path.read_text(), flags=re.M)[1:]
        for name, body in zip(blocks[::2], blocks[1::2], strict=True):
            cells = [cell.strip() for cell in body.split("\n---\n")]
            is_refused = "linked list" in name and sys.version_info[:2] in ((3, 12), (3, 13))
            marks = pytest.mark.xfail(is_refused, reason="see docs/limits.md", strict=True)
            yield pytest.param(path.stem, cells, id=f"{path.stem}: {name}", marks=marks)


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


@pytest.mark.parametrize(("file", "cells"), list(read_cases()))
def test_same_as_plain(kernels, stock_kernels, file, cells):
    plain, submitting = stock_kernels if file == "language" else kernels
    for kernel in (plain, submitting):
        kernel.ok(RESET)
    assert any(cell.startswith("@") for cell in cells)
    for cell in cells:
        is_submitted = cell.startswith("@")
        code, _, error = cell.removeprefix("@").partition("\n# raises ")
        expected = plain.run(code)
        assert expected.error == error, f"{code}\n{expected.traceback}"
        actual = submitting.run("%%submit --wait\n" * is_submitted + code)
        assert actual.meaning == expected.meaning, f"{code}\n{actual.said}"
        assert "could not be changed in place" not in actual.stderr
