"""The `gpulab` command."""

import os
import sys

from ..errors import GpulabError, OptionError, suggest
from ..jobs.options.commands import CommandParser
from . import accounting, connect, course, doctor, gpus, hub, images, jobs, models, runs, templates


def _run(words: list[str]) -> int:
    parser = CommandParser(prog="gpulab", description="Run and follow jobs on a GPU cluster.")
    commands = parser.add_subparsers(metavar="COMMAND")
    modules = (jobs, runs, models, gpus, accounting)
    for module in (*modules, images, templates, course, hub, connect, doctor):
        module.add_commands(commands)
    if words and not words[0].startswith("-") and words[0] not in commands.choices:
        hint = suggest(words[0], commands.choices)
        raise OptionError(f"There is no command {words[0]!r}.{hint} See `gpulab --help`.")
    if words[:1] == ["submit"]:  # its options are the magic's, and what follows them is the job's
        return jobs.submit(words[1:])
    if words[:1] == ["rm"]:  # and these are `%jobs rm`'s
        return jobs.remove(words[1:])
    if words[:1] == ["rerun"]:
        return jobs.rerun(words[1:])
    arguments = parser.parse_args(words)
    if "run" not in arguments:
        parser.print_help()
        return 0
    return arguments.run(arguments) or 0


def main() -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (GpulabError, OSError, SyntaxError) as error:
        print(f"gpulab: {error}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        return 130
