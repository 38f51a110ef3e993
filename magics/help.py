"""Answers `--help`. A magic's usage is its docstring, which `%jobs?` shows too."""

import inspect
from collections.abc import Sequence
from typing import Any

from jupyter_gpu_lab.jobs import notebook


def has_help(words: Sequence[str]) -> bool:
    """For the magics that take no command, whose own --help it could be."""
    return any(word == "-h" or word.lower() == "--help" for word in words)


def show_usage(shell: Any, magic: str, more: str = "") -> None:
    usage = inspect.getdoc(shell.find_line_magic(magic)) or ""
    notebook.say(f"{usage}\n\n{more}".rstrip())
