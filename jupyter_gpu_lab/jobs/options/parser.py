"""Reads the table's options from a line's words, or from a function's keywords.

It is not argparse, which cannot read `--sbatch --exclusive`, or a value of several words.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...errors import OptionError, suggest
from ...resources import parse_memory
from ...schedulers import extra_options
from . import values
from .request import Options
from .table import OPTIONS, Option

_BY_FLAG = {flag: option for option in OPTIONS for flag in option.flags}
_COMMON_SLIPS = {"--cpus": "--cpus-per-task", "--memory": "--mem", "--name": "-J"}
_LOOKS_LIKE_A_FLAG = re.compile(r"--?[A-Za-z]")


class _HelpAmongOptions(OptionError):
    """`asks_for_help` catches it."""


def parse_words(words: Sequence[str]) -> Options:
    """Options, then a command. A notebook has no arguments, so options may follow it too."""
    options, todo = Options(), list(words)
    while todo and (todo[0].startswith("-") or _is_notebook(todo[0])):
        word = todo.pop(0)
        if not word.startswith("-"):
            options.command.append(word)
            continue
        if word == "--":
            break
        if word == "-h" or word.lower() == "--help":
            raise _HelpAmongOptions(f"{word} is no option of a job. Leave it out.")
        flag, value = _split(word)
        _set(options, flag, _take_value(flag, value, todo))
    options.command += todo
    return options


def _is_notebook(word: str) -> bool:
    return word.lower().endswith(".ipynb")


def asks_for_help(words: Sequence[str]) -> bool:
    """Whether `--help` is among the options. After a command it is that command's."""
    try:
        parse_words(words)
    except OptionError as error:
        return isinstance(error, _HelpAmongOptions)
    return False


def options_help(leave_out: Collection[str] = ()) -> str:
    """`leave_out` names fields of `Options`."""
    import argparse

    layout = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False)
    for option in OPTIONS:
        if option.name in leave_out:
            continue
        if option.read:
            layout.add_argument(*option.flags, help=option.help, metavar=option.placeholder)
        else:
            layout.add_argument(*option.flags, help=option.help, action="store_true")
    others = "sbatch's other options are taken as they are: --gres, -C, --mem-per-cpu, -w, -M, ..."
    return f"{layout.format_help()}\n{others}\n"


def from_keywords(keywords: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The keywords that are options, and the others."""
    options, others = Options(), {}
    for name, value in keywords.items():
        flag = _flag_of_keyword(name)
        if flag is None:
            others[name] = value
        elif value is not None:
            _set_keyword(options, flag, value)
    return options, others


def keyword_hint(name: str) -> str:
    """Nothing for one that is spelled rightly, but that a function's job cannot have."""
    names = [option.name for option in OPTIONS]
    return "" if name in names else suggest(name, names)


def _flag_of_keyword(name: str) -> str | None:
    if name in ("inputs", "outputs"):  # they name a cell's variables
        return None
    flag = _known("--" + name.replace("_", "-"))
    return flag if flag in _BY_FLAG or extra_options.is_keyword(name) else None


def _set_keyword(options: Options, flag: str, value: Any) -> None:
    if flag == "--after":  # it may be a Job
        options.after = value
    elif flag == "--tensorboard" and isinstance(value, bool):
        options.tensorboard = "" if value else None
    elif flag in ("--sweep", "--search") and isinstance(value, Mapping):  # its values stay objects
        setattr(options, _BY_FLAG[flag].name, list(value.items()))
    elif isinstance(value, Mapping):
        for key, each in value.items():
            _set(options, flag, f"{key}={each}")
    elif isinstance(value, list | tuple):
        for each in value:
            _set(options, flag, each)
    else:
        _set(options, flag, value)


def _known(flag: str) -> str | None:
    """Our name for an option, or else the scheduler's. Ours come first: `-i` and `-o` differ."""
    return flag if flag in _BY_FLAG else extra_options.long_name(flag)


def _split(word: str) -> tuple[str, str | None]:
    """An option's name, and its value if that is in the same word."""
    flag, equals, rest = word.partition("=")
    value = rest if equals else None
    long = "--" + flag.lstrip("-").lower().replace("_", "-")
    if flag.startswith("--") or (len(flag) > 2 and _known(long)):  # or `-gpus`
        flag = long
    elif len(flag) > 2:  # `-G2`
        flag, value = word[:2], word[2:]
    known = _known(flag)
    if known is None:
        raise OptionError(f"There is no option {flag}.{_hint(flag)}")
    return known, value


def _hint(flag: str) -> str:
    if flag in _COMMON_SLIPS:
        return f" Did you mean {_COMMON_SLIPS[flag]}?"
    if not flag.startswith("--"):
        return " --help lists them."
    ours = [each for each in _BY_FLAG if each.startswith("--")]
    near = suggest(flag, ours + extra_options.usable_names())
    return near or f" If your site has added it to sbatch, write --sbatch={flag}=VALUE."


def _take_value(flag: str, value: str | None, todo: list[str]) -> str | bool:
    """The option's value, or True if it has none. The words that belong to it leave `todo`."""
    option = _BY_FLAG.get(flag) or _as_option(flag)
    if option.read is None:
        if value is not None and flag in _BY_FLAG:
            raise OptionError(f"{flag} takes no value.")
        return True if value is None else value
    if value is None and flag == "--tensorboard":  # its folder is optional
        names_folder = (
            todo and not todo[0].startswith("-") and not todo[0].endswith((".py", ".ipynb"))
        )
        value = todo.pop(0) if names_folder else ""
    if value is None:
        if not todo or (_LOOKS_LIKE_A_FLAG.match(todo[0]) and flag != "--sbatch"):
            raise OptionError(f"{flag} needs a value: {flag} {option.placeholder}.")
        value = todo.pop(0)
    while todo and values.continues(option.read, todo[0]):
        value += " " + todo.pop(0)
    return value


def _as_option(flag: str) -> Option:
    """One of the scheduler's, described well enough to find its words."""
    if not extra_options.takes_value(flag):
        return Option("sbatch", [flag], "", None, "")
    return Option(
        "sbatch", [flag], "VALUE", parse_memory if extra_options.is_size(flag) else str, ""
    )


def _set(options: Options, flag: str, value: Any) -> None:
    option = _BY_FLAG.get(flag)
    if flag == "--mem" or extra_options.is_size(flag):
        options.sizes_as_typed.append((flag, str(value)))
    if option is None:
        if value is not False:
            _set_extra(options, flag, None if value is True else str(value))
        return
    try:
        value = option.read(str(value)) if option.read else bool(value)
    except OptionError as error:
        raise OptionError(f"{flag}: {error}") from None
    present = getattr(options, option.name)
    if flag == "--sbatch" and value.startswith("--gres="):  # it may hold the job's GPUs
        _set_extra(options, "--gres", value.partition("=")[2])
    elif isinstance(present, list):
        present.extend(value if isinstance(value, list) else [value])
    else:
        setattr(options, option.name, value)


def _set_extra(options: Options, flag: str, value: str | None) -> None:
    translation = extra_options.translate(flag, value)
    for our_flag, our_value in translation.ours:
        _set(options, our_flag, our_value)
    options.sbatch += translation.extra
