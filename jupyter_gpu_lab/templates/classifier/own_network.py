"""Finds the network in the user's file, and makes one."""

import ast
import copy
import inspect
import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ...debug import suppress
from ...errors import OptionError
from ..python_files import PythonFiles
from .own_code import own_code

# The arguments that are filled in, by the names that people give them.
_ARGUMENTS = {
    "classes": "num_classes n_classes nb_classes num_class n_class nclasses nclass num_labels",
    "channels": "in_channels in_chans input_channels num_channels",
    "size": "image_size img_size",
}
_MEANINGS = {name: meaning for meaning, names in _ARGUMENTS.items() for name in names.split()}


class OwnNetwork:
    """A class, a function or a ready network, in the text that the submit read."""

    def __init__(self, files: PythonFiles) -> None:
        self.code = own_code(json.dumps(files["modules"], sort_keys=True))
        self._paths = {path for path, _ in files["modules"].values()}
        path, text = files["modules"][files["main"]]
        self.label = Path(path).name
        with self.blamed("cannot be imported"):
            module = self.code.module(files["main"])
            name = files["name"] or _only_network(module, text, self.label)
            self._maker = getattr(module, name)
        self.label += f":{name}"

    def make(self, **known: int) -> nn.Module:
        """`known` has the number of classes, of channels, and the pictures' size."""
        with self.blamed("cannot be made"):
            if isinstance(self._maker, nn.Module) or not callable(self._maker):
                network = copy.deepcopy(self._maker)
            else:
                network = self._call(known)
        if not isinstance(network, nn.Module):
            kind = type(network).__name__
            raise OptionError(f"{self.label} gives a {kind}. It must give a torch.nn.Module.")
        return network

    def _call(self, known: dict[str, int]) -> Any:
        if lacking := _lacking(self._maker):
            raise OptionError(
                f"{self.label} needs {', '.join(lacking)}, but only num_classes, in_channels and "
                "image_size are filled in. Give it a default, or name a function that passes it."
            )
        names = inspect.signature(self._maker).parameters
        arguments = {name: known[_MEANINGS[name]] for name in names if name in _MEANINGS}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in names.values())
        if takes_any and "classes" not in map(_MEANINGS.get, names):
            with suppress(TypeError):  # `def small(**options)` mostly hands them on to a class
                return self._maker(**arguments, num_classes=known["classes"])
        return self._maker(**arguments)

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Turns what the user's code raises into a line that says where."""
        arguments, sys.argv = sys.argv, [self.label]  # a script may parse them as it is imported
        try:
            yield
        except OptionError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".replace(f"{self.code.package}.", "")
            raise OptionError(f"{self.label} {what}{self.place_of(error)}: {cause}") from None
        finally:
            sys.argv = arguments

    def place_of(self, error: BaseException) -> str:
        """The last line of the user's that it passed through."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename in self._paths]
        return f", at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""


def _lacking(maker: Any) -> list[str]:
    """The arguments that it must have, and that are not filled in."""
    return [
        name
        for name, each in inspect.signature(maker).parameters.items()
        if each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and name not in _MEANINGS
    ]


def _only_network(module: ModuleType, text: str, file: str) -> str:
    """The one that is no part of another. If several could be meant, none is guessed."""
    uses: dict[str, set[str]] = {}
    for node in ast.parse(text).body:
        name = getattr(node, "name", "")
        if _makes_networks(node, vars(module)):
            uses[name] = _names_in(node) - {name}
    ready = [name for name in uses if not _lacking(getattr(module, name))]
    parts = {name for user in uses for name in uses[user] if _is_holder(module, user, ready)}
    found = [name for name in ready or uses if name not in parts and name[0] != "_"]
    if not ready:  # as in `net = nn.Sequential(...)`
        found = [k for k, each in vars(module).items() if isinstance(each, nn.Module)] or found
    if not found:
        raise OptionError(
            f"{file} has no torch.nn.Module class, or function that returns one. "
            f"Add one, or name it: --set network={file}:NAME"
        )
    if len(found) > 1:
        raise OptionError(
            f"{file} has several networks: {', '.join(found)}. "
            f"Name one, as in --set network={file}:{found[-1]}"
        )
    return found[0]


def _is_holder(module: ModuleType, name: str, ready: list[str]) -> bool:
    """Whether what it names are its parts. A `train(loader)` that makes a `Net` is no network."""
    return name in ready or isinstance(getattr(module, name), type)


def _makes_networks(node: ast.stmt, scope: dict[str, Any]) -> bool:
    """A module's class, or a function that returns something and looks as if it built one."""
    value = scope.get(getattr(node, "name", ""))
    if isinstance(node, ast.ClassDef):
        return _is_module_class(value)
    if not isinstance(node, ast.FunctionDef) or not callable(value):
        return False
    if not any(isinstance(each, ast.Return) and each.value for each in ast.walk(node)):
        return False
    names = _names_in(node)
    takes_classes = any(_MEANINGS.get(each.arg) == "classes" for each in node.args.args)
    names_layers = any(_is_module_class(scope.get(name)) for name in names)
    return takes_classes or names_layers or bool(names & {"Sequential", "Linear", "create_model"})


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _names_in(node: ast.AST) -> set[str]:
    return {getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node)}
