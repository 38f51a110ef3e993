"""The undocumented names that spawner/compat.py uses exist in the installed versions."""

import ast
import inspect
import re

import pytest
from batchspawner import SlurmSpawner
from jupyterhub.app import JupyterHub
from jupyterhub.handlers import BaseHandler
from jupyterhub.spawner import Spawner
from jupyterhub.user import User
from support.harness import REPO

from jupyter_gpu_lab.spawner import compat

ON_CLASSES = {
    "_start_pending": Spawner,
    "_stop_pending": Spawner,
    "_check_pending": Spawner,
    "_spawn_pending": Spawner,
    "_spawn_future": Spawner,
    "_log_name": Spawner,
    "_wait_up": User,
}
# These are set only while a hub runs.
SET_BY = {"_start_future": JupyterHub.initialize, "_stop_future": BaseHandler.stop_single_user}


def test_the_private_names_exist():
    used = set(re.findall(r'[."](_[a-z]\w+)', inspect.getsource(compat)))
    assert used == ON_CLASSES.keys() | SET_BY.keys()
    assert [name for name, owner in ON_CLASSES.items() if not hasattr(owner, name)] == []
    for name, function in SET_BY.items():
        assert f".{name} = " in inspect.getsource(function)


def test_the_hubs_settings_have_the_keys():
    keys = set(re.findall(r'settings\["(\w+)"\]', inspect.getsource(compat)))
    source = inspect.getsource(JupyterHub.init_tornado_settings)
    assert keys and [key for key in keys if f" {key}=" not in source] == []


@pytest.mark.parametrize(("rule", "address"), [("", "node1"), (r"\1.cluster", "node1.cluster")])
def test_batchspawner_turns_a_node_into_an_address(rule, address):
    assert compat.address_of_node(SlurmSpawner(state_exechost_exp=rule), "node1") == address


def test_no_other_file_uses_them():
    private = ON_CLASSES.keys() | SET_BY.keys()
    for path in (REPO / "spawner").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert path.name == "compat.py" or not used & private, path
