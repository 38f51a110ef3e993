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

# Cases that end in an error where the plain run has none, by words of their names.
NOT_YET = {
    "a model is exported": "an ExportedProgram cannot come back",
    "rich: a console": "a Console is refused",
}


def all_cases():
    for case in read_cases(CASES / "isolated"):
        yield pytest.param(case, False, id=str(case))
    for case in read_cases(CASES / "long"):
        reasons = [reason for words, reason in NOT_YET.items() if words in case.name]
        marks = [pytest.mark.xfail(reason=reason, strict=True) for reason in reasons]
        yield pytest.param(case, True, id=str(case), marks=[pytest.mark.long, *marks])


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


def test_nine_in_ten_tutorials_need_no_everywhere():
    cases = [case for case in read_cases(CASES / "long") if case.topic.startswith("tutorial_")]
    failing = [case for case in cases if any(words in case.name for words in NOT_YET)]
    assert len(failing) == len(NOT_YET) and len(cases) >= 60
    assert len(failing) + sum(case.uses_everywhere for case in cases) <= len(cases) / 10
