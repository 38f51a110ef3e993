"""What is asked for, as people type it on the command line or in Lab."""

import calendar
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from ..courses.values import parse_date, parse_zone
from ..errors import OptionError, suggest
from .rates import Rates, parse_rates
from .records import Scope
from .tally import GROUPS, PERIODS, TOTAL, Span

USUAL_DAYS = 30
MOST_YEARS = 10


@dataclass(frozen=True)
class Query:
    scope: Scope
    span: Span
    groups: tuple[str, ...]
    period: str
    rates: Rates


def parse_query(
    *,
    users: Sequence[str] = (),
    accounts: Sequence[str] = (),
    everyone: bool = False,
    since: str | None = None,
    until: str | None = None,
    timezone: str | None = None,
    by: Sequence[str] = (),
    rates: Sequence[str] = (),
) -> Query:
    """Each text of a list may hold several values, with commas between."""
    in_lower_case = [each.lower() for each in accounts]  # as Slurm stores them
    scope = Scope(_names("--user", users), _names("--account", in_lower_case), everyone)
    if everyone and (users or accounts):
        raise OptionError("--all is the whole site. Leave it out to use --user or --account.")
    span = parse_span(since, until, parse_zone(timezone) if timezone else None)
    groups, period = _parse_by(by) if by else (("account" if scope == Scope() else "user",), TOTAL)
    return Query(scope, span, groups, period, parse_rates(rates))


def parse_span(
    since: str | None, until: str | None, zone: ZoneInfo | None, usual: date | int = USUAL_DAYS
) -> Span:
    """Without `since`, it starts on the `usual` day, or has that many days."""
    today = datetime.now(zone).date()
    last = _days(until, today)[1] if until else today
    ending = min(last, today)
    if since:
        first = _days(since, today)[0]
    else:
        first = min(usual, ending) if isinstance(usual, date) else ending - timedelta(usual - 1)
    if first > ending:
        raise OptionError(f"--since, {first}, is after the last day counted, {ending}.")
    if (ending - first).days > 366 * MOST_YEARS:
        raise OptionError(f"A report covers at most {MOST_YEARS} years. Check --since, {first}.")
    return Span(first, last, zone)


def _days(text: str, today: date) -> tuple[date, date]:
    """The first and last of a day, a month or a year."""
    text = text.strip().lower()
    if text in ("today", "yesterday"):
        day = today - timedelta(text == "yesterday")
        return day, day
    match = re.fullmatch(r"([12]\d{3})(?:[-/](0?[1-9]|1[0-2])(?:[-/](\d\d?))?)?", text, re.ASCII)
    if not match:
        return parse_date(text), parse_date(text)
    year, month, number = match.groups()
    first = parse_date(f"{year}-{month or '1':0>2}-{number or '1':0>2}")
    if number:
        return first, first
    last_month = int(month or 12)
    return first, date(first.year, last_month, calendar.monthrange(first.year, last_month)[1])


def _words(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(word for text in texts for word in re.findall(r"[^\s,;]+", text)))


def _names(option: str, texts: Sequence[str]) -> tuple[str, ...]:
    names = _words(texts)
    if texts and not names:  # as from an empty variable, which must not mean one's own jobs
        raise OptionError(f"{option} needs a name.")
    for name in names:
        if not re.fullmatch(r"\w[\w.@+$\\-]{0,127}", name):
            raise OptionError(f"{option}: {name!r} is not a name.")
    return tuple(names)


def _parse_by(texts: Sequence[str]) -> tuple[tuple[str, ...], str]:
    known = (*GROUPS, *PERIODS, TOTAL)
    words = _words(word.lower().removesuffix("s") for word in _words(texts))
    for word in words:
        if word not in known:
            raise OptionError(
                f"--by: {word!r} is not one of {', '.join(known)}.{suggest(word, known)}"
            )
    periods = [word for word in words if word not in GROUPS]
    if len(periods) > 1:
        raise OptionError(f"--by takes one period, and not both {periods[0]} and {periods[1]}.")
    return tuple(word for word in words if word in GROUPS), periods[0] if periods else TOTAL
