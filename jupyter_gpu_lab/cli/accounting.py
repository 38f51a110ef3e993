"""`gpulab usage`, and the printing that `gpulab course usage` shares with it."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from ..views.tables import table_text

if TYPE_CHECKING:
    from ..accounting.report import Report


def add_commands(commands: Any) -> None:
    text = "report GPU-hours: your own, an account's or the site's"
    parser = commands.add_parser("usage", help=text, description=text)
    parser.set_defaults(run=_usage)

    def several(*flags: str, metavar: str, text: str) -> None:
        parser.add_argument(*flags, metavar=metavar, action="append", default=[], help=text)

    several("-u", "--user", metavar="NAMES", text="these users' jobs; default: your own")
    several("-A", "--account", metavar="NAMES", text="all jobs of these accounts and those below")
    parser.add_argument("-a", "--all", action="store_true", help="the whole site's jobs")
    several("--by", metavar="KEYS", text="user, account, type, and one of day, week, month, year")
    add_report_options(parser, since="the last 30 days")
    parser.add_argument("--timezone", metavar="ZONE", help="of the days; default: this machine's")
    places = parser.add_mutually_exclusive_group()
    places.add_argument("--ssh", metavar="HOST", help="on a host that is connected")
    places.add_argument("--backend", type=str.lower, choices=("auto", "slurm", "local"))


def add_report_options(parser: ArgumentParser, since: str) -> None:
    parser.add_argument("--since", metavar="DATE", help=f"a day, month or year; default: {since}")
    parser.add_argument("--until", metavar="DATE", help="the last one counted; default: today")
    parser.add_argument(
        "--rate",
        metavar="PRICE",
        action="append",
        default=[],
        help="of one GPU-hour, such as 0.80; also h100=2.50, shard=0.05 or cpu=0.02",
    )
    formats = parser.add_mutually_exclusive_group()
    for flag in ("--csv", "--json"):
        formats.add_argument(flag, action="store_true")


def print_report(report: "Report", arguments: Namespace) -> None:
    for remark in report.remarks:
        print(f"Warning: {remark}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(report.rows, indent=1))
    elif arguments.csv:
        print(report.csv(), end="")
    else:
        print(report.title)
        print(table_text(*report.table()))


def _usage(arguments: Namespace) -> None:
    from ..accounting.query import parse_query
    from ..accounting.report import usage_report

    query = parse_query(
        users=arguments.user,
        accounts=arguments.account,
        everyone=arguments.all,
        since=arguments.since,
        until=arguments.until,
        timezone=arguments.timezone,
        by=arguments.by,
        rates=arguments.rate,
    )
    print_report(usage_report(query, arguments.ssh, arguments.backend), arguments)
