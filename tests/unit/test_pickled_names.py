"""Every name of ours that a stored pickle can hold is listed, and every listed name still loads.

A pickle holds a function or a class by its module and name, and users keep their jobs. When
`test_every_name_is_listed` fails for a new name, add it to the newest list. When
`test_every_listed_name_loads` fails, add the move to `state/pickling/moved.py`.
"""

import ast
from importlib import import_module
from inspect import signature
from types import FunctionType, ModuleType

import pytest
from support.harness import REPO

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.state import libraries
from jupyter_gpu_lab.state.pickling.moved import present_name

PACKAGE = REPO / "jupyter_gpu_lab"
LISTS = {"loaders-1.txt": "jupyter_gpu_lab.state.", "pickled-names-2.txt": "jupyter_gpu_lab."}
# The classes of values that we hand to users, who may then submit or save them.
HANDED_OUT = {
    ("jupyter_gpu_lab.jobs.results", "Variables"),
    ("jupyter_gpu_lab.magics.waiting", "_Lines"),
    ("jupyter_gpu_lab.templates.classifier.model", "Classifier"),
    ("jupyter_gpu_lab.templates.classifier.own_code", "new_layer"),
}
# These go through a pipe to a job's own child process, and are never stored.
NOT_STORED = {"jupyter_gpu_lab.runner.transfer.library_patches"}


def listed():
    for name, prefix in LISTS.items():
        for row in (REPO / "tests/fixtures" / name).read_text().splitlines():
            if not row.startswith("#"):
                module, name, *count = row.split()
                yield prefix + module, name, *map(int, count)


def public_names():
    values = [getattr(gpulab, name) for name in gpulab.__all__]
    values += [getattr(gpulab.checkpoint, name) for name in gpulab.checkpoint.__all__]
    return {place_of(each) for each in values if not isinstance(each, ModuleType)}


def place_of(definition):
    return definition.__module__, definition.__qualname__


def is_reducing(function):
    """Whether it returns what an object is pickled as, or a patch."""
    returns = ast.unparse(function.returns) if function.returns else ""
    return function.name.strip("_").endswith("reduce") or returns.startswith(
        ("Reduced", "Reducer", "Patch")
    )


def loaders_in(path):
    """Our functions that its reducers put in a tuple, as in `return _load, arguments`."""
    reducers = [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef) and is_reducing(node)
    ]
    name = ".".join(path.relative_to(REPO).with_suffix("").parts).removesuffix(".__init__")
    if not reducers or name in NOT_STORED:
        return
    scope = vars(import_module(name))
    tuples = [node for each in reducers for node in ast.walk(each) if isinstance(node, ast.Tuple)]
    for item in (item for each in tuples for item in each.elts):
        if isinstance(item, ast.Name):
            value = scope.get(item.id)
        elif isinstance(item, ast.Attribute):
            holder = scope.get(ast.unparse(item.value))
            value = getattr(holder, item.attr, None) if isinstance(holder, ModuleType) else None
        else:
            continue
        is_ours = isinstance(value, FunctionType) and value.__module__.startswith(gpulab.__name__)
        if is_ours and "context" not in signature(value).parameters:  # that is another reducer
            yield place_of(value)


def test_every_name_is_listed():
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("magics/*.py")]
    found = {place for path in paths for place in loaders_in(path)}
    found |= {place_of(each.reshaping.follow) for each in libraries.ALL if each.reshaping}
    assert ("jupyter_gpu_lab.jobs.job", "_restore") in found and len(found) > 40
    on_the_list = {(module, name) for module, name, *_ in listed()}
    assert sorted((found | public_names() | HANDED_OUT) - on_the_list) == []


@pytest.mark.parametrize("heavy", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_listed_name_loads(heavy):
    rows = [row for row in listed() if ("classifier" in row[0]) == heavy]
    assert rows
    for module, name, *count in rows:
        module, name = present_name(module, name)
        definition = getattr(import_module(module), name)
        assert callable(definition)
        if count:
            signature(definition).bind(*range(*count))
