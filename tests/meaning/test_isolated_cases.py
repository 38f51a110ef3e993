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


def imported_early(case):
    """For the plain kernel only. The other loads the extension before any library, as users do."""
    code = "\n".join(cell.code for cell in case.cells)
    if "environ" in code:  # a library may read it as it is imported
        return ()
    if "transformers" in code:
        return ("transformers.modeling_utils",)
    return ("torch", "torch._dynamo") if "torch" in code else ()


@pytest.mark.parametrize(("case", "is_heavy"), list(all_cases()))
def test_same_as_plain(case, is_heavy):
    """A case with `%%everywhere` also runs without it, and may then differ only by pointing to it."""
    with new_kernel(is_heavy, load=False, imported=imported_early(case)) as plain:
        expectations = run_plainly(case, plain)
    with new_kernel(is_heavy) as submitting:
        difference = first_difference(case, submitting, expectations)
    assert not difference, str(difference)
    if case.uses_everywhere:
        with new_kernel(is_heavy) as submitting:
            difference = first_difference(case.without_everywhere(), submitting, expectations)
        assert not difference or "%%everywhere" in difference.said, str(difference)
