"""The cases of meaning on the oldest libraries that we support, and a pandas older than that."""

import sys

import pytest
from conftest import open_workspace
from support.cases import CASES, read_cases
from support.harness import RESET
from support.heavy import installed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="they are built for Python 3.11"),
]

OLDEST = (
    "numpy==1.23.5 pandas==2.0.0 torch==2.1.0 jax==0.4.18 matplotlib==3.6.0 scikit-learn==1.1.3"
)
THEY_NEED = "jaxlib==0.4.18 ml_dtypes==0.3.1 scipy==1.10.1 contourpy==1.1.1 pyparsing==3.0.9"
WHEELS_ONLY = "--only-binary=:all:"
LIBRARY_CASES = [case for case in read_cases(CASES) if case.topic != "language"]


@pytest.fixture(scope="module")
def kernels(request, shared_local):
    folder = installed("oldest", f"{OLDEST} {THEY_NEED}", WHEELS_ONLY)
    for other in open_workspace(request, "local"):
        for workspace in (other, shared_local):
            workspace.environment["PYTHONPATH"] = str(folder)
        pair = other.kernel(), shared_local.kernel()
        assert pair[1].value("__import__('pandas').__version__") == "2.0.0"
        yield pair


@pytest.mark.parametrize("case", LIBRARY_CASES, ids=str)
def test_same_as_plain(kernels, case):
    plain, submitting = kernels
    for kernel in kernels:
        kernel.ok(RESET)
    for cell in case.cells:
        expected = plain.run(cell.code)
        if expected.error != cell.error:
            pytest.skip(f"the case needs a newer library: {expected.error}")
        actual = submitting.run(cell.magic + cell.code)
        assert actual.meaning == expected.meaning, f"{cell.code}\n{actual.said}"


def test_pandas_1_costs_only_its_own_objects(local):
    folder = installed("too-old", "pandas==1.5.3 numpy==1.23.5", WHEELS_ONLY)
    local.environment["PYTHONPATH"] = str(folder)
    kernel = local.kernel()
    kernel.ok("import numpy as np, pandas as pd; frame, x = pd.DataFrame({'a': [1]}), np.ones(2)")
    kernel.ok("def total(values): return float(pd.Series(values).sum())")
    ran = kernel.ok("%%submit --wait\nx += 1; sum_ = total(x); made = pd.Series([1])")
    assert kernel.value("(sum_, x.tolist())") == (4, [2, 2])
    assert "'made' (Series of pandas 1.5.3, which is too old)" in ran.stderr
    assert "'frame' (DataFrame of pandas 1.5.3" in kernel.refused("%%submit\nlen(frame)")
