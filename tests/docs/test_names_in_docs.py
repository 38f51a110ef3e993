"""The pages for newcomers name code that exists, and quote messages that the code has."""

import ast
import pkgutil
import re
import sys
from importlib import import_module
from types import ModuleType

import pytest
from support.harness import REPO

from jupyter_gpu_lab.state import libraries
from jupyter_gpu_lab.state.analysis.needs import analyse
from jupyter_gpu_lab.state.capture import Request, capture
from jupyter_gpu_lab.state.load import load_inputs
from jupyter_gpu_lab.store.home import Home

PACKAGES = "jobs|magics|runner|schedulers|spawner|state|store|config"


@pytest.mark.parametrize("pages", [["architecture.md", "formats.md"], ["extending.md"]])
def test_dotted_names_exist(pages):
    text = "\n".join((REPO / "docs" / page).read_text() for page in pages)
    names = re.findall(rf"`((?:{PACKAGES})\.[\w.]+)`", text)
    assert len(names) > 10
    for name in names:
        assert pkgutil.resolve_name(f"jupyter_gpu_lab.{name}")


def test_troubleshooting_quotes_real_messages():
    paths = [*REPO.glob("jupyter_gpu_lab/**/*.py"), *REPO.glob("magics/*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quotes = re.findall(r'"([^"]+)"', (REPO / "docs/troubleshooting.md").read_text())
    assert len(quotes) > 10
    assert [quote for quote in quotes if quote not in texts] == []


VOLUMES = """
class Dataset:
    def __init__(self, path): self.path, self.lines = path, (line for line in ())
open = Dataset
"""


def test_the_example_library_works(monkeypatch, tmp_path):
    def module(name, source):
        monkeypatch.setitem(sys.modules, name, made := ModuleType(name))
        made.__package__ = name.rpartition(".")[0]
        exec(source, vars(made))
        return import_module(name)

    (example,) = re.findall(r"```py\n(.*?)```", (REPO / "docs/extending.md").read_text(), re.S)
    volumes = module("volumes", VOLUMES)
    record = module(f"{libraries.__name__}.volumes", example).LIBRARY
    monkeypatch.setitem(libraries._BY_PACKAGE, record.name, record)
    blobs = Home(tmp_path).create().blobs()
    inputs = capture(Request({"data": volumes.open("a.vol")}, analyse("data", str))).store(blobs)
    assert load_inputs(inputs, blobs, {})[0]["data"].path == "a.vol"
