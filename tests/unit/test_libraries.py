"""One library, one file: the core names none, and a version that is too old costs only its own."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.harness import REPO

from jupyter_gpu_lab import TransferError
from jupyter_gpu_lab.state import libraries
from jupyter_gpu_lab.state.analysis.needs import analyse
from jupyter_gpu_lab.state.capture import Request, capture
from jupyter_gpu_lab.state.libraries.base import Library

STATE = REPO / "jupyter_gpu_lab/state"


def captured(cell, **namespace):
    return capture(Request(namespace, analyse(cell, str)))


def test_the_core_names_no_library():
    core = [path for path in STATE.rglob("*.py") if STATE / "libraries" not in path.parents]
    assert len(core) > 40
    assert [path for path in core if re.search("torch|pandas|jax", path.read_text(), re.I)] == []


def test_no_librarys_file_imports_its_library():
    names = [library.name for library in libraries.ALL]
    code = "import sys, jupyter_gpu_lab.state.libraries.devices; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert "jupyter_gpu_lab.state.libraries.torch.moves" in loaded
    assert not set(names) & set(loaded)


def test_the_limits_page_gives_the_supported_versions():
    page = (REPO / "docs/limits.md").read_text()
    for library in libraries.ALL:
        assert re.search(rf"^\| `{library.name}` \| {library.oldest or 'any'} \|", page, re.M)


@pytest.mark.parametrize(
    ("version", "is_supported"),
    [
        ("2.1.0+cpu", True),
        ("2.1.0a0+git12ab", True),
        ("2.10", True),
        ("10.0.dev0", True),
        ("unknown", True),
        ("2.0.1", False),
        ("1.13.1+cu117", False),
    ],
)
def test_versions_compare_as_numbers(monkeypatch, version, is_supported):
    monkeypatch.setattr(pd, "__version__", version)
    assert Library("pandas", oldest="2.1").is_supported == is_supported


def test_an_old_version_costs_only_its_own_objects(monkeypatch):
    frame = pd.DataFrame({"a": [1]})
    monkeypatch.setattr(pd, "__version__", "1.5.3")
    namespace = {"pd": pd, "x": np.ones(2), "frame": frame}
    exec("def f(x): return pd.Series(x)", namespace)
    sent = capture(Request(namespace, analyse("f(x)", str)))
    assert sorted(sent.values) == ["f", "pd", "x"] and not sent.warnings
    with pytest.raises(TransferError) as refusal:
        captured("len(frames)", frames=[frame])
    assert re.fullmatch(
        r"Cannot send 'frames' \(it holds a DataFrame of pandas 1.5.3, which is too old\): "
        r"upgrade to pandas 2.0 or later, or put %%everywhere on the cell that makes it\.",
        str(refusal.value),
    )


def test_settings_that_cannot_be_read_are_named_only_where_they_matter(monkeypatch):
    monkeypatch.delattr(pd, "get_option")
    assert not captured("x", x=1, pd=pd).warnings
    (warning,) = captured("pd", pd=pd).warnings
    assert f"pandas {pd.__version__} could not be read" in warning


class Refusing:
    def __getstate__(self):
        raise TypeError("close it first")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ((each for each in ()), "generator"),
        ({"a": [np.ones(2), memoryview(b"")]}, "it holds a memoryview"),
        ([1.5, np.nditer(np.ones(2)), np.ones(2)], "it holds a numpy.nditer"),
        ([Refusing()], "TypeError: close it first"),
    ],
)
def test_a_refusal_names_the_class_at_fault(value, reason):
    with pytest.raises(TransferError, match=re.escape(f"Cannot send 'x' ({reason}):")):
        captured("x", x=value)
