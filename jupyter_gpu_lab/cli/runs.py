"""`gpulab compare`, `tag`, `untag` and `note`."""

from argparse import Namespace
from typing import Any

from ..jobs.stored import find_job


def add_commands(commands: Any) -> None:
    def command(name: str, run: Any, text: str) -> Any:
        parser = commands.add_parser(name, help=text, description=text)
        parser.set_defaults(run=run, verb=name)
        return parser

    compare = command("compare", _compare, "show how runs differ: inputs, code and packages")
    compare.add_argument("words", metavar="ID", nargs="+")
    for name, text in (("tag", "add tags to runs"), ("untag", "take tags off runs")):
        command(name, _tag, text).add_argument("words", metavar="ID... TAG", nargs="+")
    note = command("note", _note, "set a run's note, or show it; an empty one removes it")
    note.add_argument("job", metavar="ID")
    note.add_argument("words", metavar="TEXT", nargs="*")


def _compare(arguments: Namespace) -> None:
    from ..jobs.runs.commands import compare_named
    from ..views.comparison import comparison_text

    print(comparison_text(compare_named(arguments.words, find_job)))


def _tag(arguments: Namespace) -> None:
    from ..jobs.runs.commands import tag_named

    print(tag_named(arguments.words, find_job, remove=arguments.verb == "untag"))


def _note(arguments: Namespace) -> None:
    from ..jobs.runs.commands import note_on

    print(note_on(find_job(arguments.job), " ".join(arguments.words) if arguments.words else None))
