"""Cases that leave their mark on a library, so that each needs kernels of its own.

Those in cases/isolated need only the test environment. Those in cases/long are costly, or need the
libraries of support/heavy.py. support/cases.py describes the files.
"""

from contextlib import contextmanager

import pytest
from conftest import open_workspace
from support.cases import CASES, first_difference, read_cases, run_plainly
from support.heavy import add_heavy_libraries

pytestmark = pytest.mark.slow


def all_cases():
    for case in read_cases(CASES / "isolated"):
        yield pytest.param(case, False, id=str(case))
    for case in read_cases(CASES / "long"):
        yield pytest.param(case, True, id=str(case), marks=pytest.mark.long)


@contextmanager
def new_kernel(is_heavy, **options):
    with contextmanager(open_workspace)(None, "local") as workspace:
        if is_heavy:
            add_heavy_libraries(workspace)
        yield workspace.kernel(**options)


@pytest.mark.parametrize(("case", "is_heavy"), list(all_cases()))
def test_same_as_plain(case, is_heavy):
    """A case with `%%everywhere` also runs without it, and may then differ only by pointing to it."""
    # Only the plain kernel is spared an import. The other loads the extension first, as users do.
    imported = (
        ("torch", "torch._dynamo") if any("torch" in cell.code for cell in case.cells) else ()
    )
    with new_kernel(is_heavy, load=False, imported=imported) as plain:
        expectations = run_plainly(case, plain)
    with new_kernel(is_heavy) as submitting:
        difference = first_difference(case, submitting, expectations)
    assert not difference, str(difference)
    if case.uses_everywhere:
        with new_kernel(is_heavy) as submitting:
            difference = first_difference(case.without_everywhere(), submitting, expectations)
        assert not difference or "%%everywhere" in difference.said, str(difference)
