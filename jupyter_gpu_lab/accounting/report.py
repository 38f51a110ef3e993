"""A report's rows and totals, and its cells as a table or CSV has them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..config import load_settings
from ..jobs.reports.cluster import usual_backend
from ..schedulers.choice import choose_backend
from ..store.records import SSH
from ..text import csv_text
from .query import Query
from .rates import Rates, cost_of, review_rates
from .records import Scope
from .sources import find
from .tally import TOTAL, Use, tally

_TITLES = {"gpu_hours": "GPU-hours", "shard_hours": "Shard-hours", "cpu_hours": "CPU-hours"}


@dataclass
class Report:
    title: str
    keys: list[str]  # the columns that tell the rows apart
    amounts: list[str]  # those that are shown after `jobs`
    rows: list[dict[str, Any]]
    total: dict[str, Any]
    remarks: list[str]

    @property
    def columns(self) -> list[str]:
        return [*self.keys, "jobs", *self.amounts]

    def cells(self, row: Mapping[str, Any]) -> list[str]:
        texts = [str(row.get(name, "")) for name in (*self.keys, "jobs")]
        return texts + [f"{row[name]:.2f}" for name in self.amounts]

    def csv(self) -> str:
        return csv_text([self.columns, *map(self.cells, self.rows)])

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header, and the rows with the total last."""
        header = [_TITLES.get(name, name.title()) for name in self.columns]
        if not self.keys:
            return header, [self.cells(self.total)]
        return header, [*map(self.cells, self.rows), ["Total", *self.cells(self.total)[1:]]]


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 9)


def report_of(
    title: str,
    keys: Sequence[str],
    uses: Mapping[tuple[str, ...], Use],
    rates: Rates,
    remarks: Sequence[str],
    with_cpus: bool = True,
) -> Report:
    """Each of `uses` has a value for each of the `keys`. The total cost is the sum of the rows'."""
    rows = []
    for values, use in sorted(uses.items()):
        row: dict[str, Any] = dict(zip(keys, values, strict=False))
        row |= {"jobs": len(use.jobs), "gpu_hours": _hours(sum(use.gpus.values()))}
        row["shard_hours"] = _hours(use.shards)
        if with_cpus:
            row["cpu_hours"] = _hours(use.cpus)
        if rates:
            row["cost"] = float(cost_of(use, rates))
        rows.append(row)
    shown = {
        "gpu_hours": True,
        "shard_hours": any(use.shards for use in uses.values()),
        "cpu_hours": with_cpus,
        "cost": bool(rates),
    }
    amounts = [name for name, is_shown in shown.items() if is_shown]
    total: dict[str, Any] = {"jobs": len({job for use in uses.values() for job in use.jobs})}
    total |= {name: round(sum(row[name] for row in rows), 6) for name in amounts}
    remarks = [*remarks, *review_rates(uses.values(), rates)]
    return Report(title, list(keys), amounts, rows, total, remarks)


def _whose(scope: Scope) -> str:
    users, accounts = ", ".join(scope.users), ", ".join(scope.accounts)
    if accounts:
        return f"Jobs of {users} under {accounts}" if users else f"Jobs under {accounts}"
    if users:
        return f"Jobs of {users}"
    return "All jobs" if scope.everyone else "Your jobs"


def usage_report(query: Query, host: str | None = None, backend: str | None = None) -> Report:
    """With neither a host nor a backend, of the place where a job with no options would run."""
    settings, span = load_settings(), query.span
    backend = choose_backend(backend) if backend else usual_backend(settings, host)
    found = find(backend, settings, query.scope, span.since, span.until)
    uses = tally(found.holdings, span, query.groups, query.period)
    keys = [*query.groups, *(["period"] if query.period != TOTAL else [])]
    where = f" on {backend.removeprefix(SSH)}" if backend.startswith(SSH) else ""
    title = f"{_whose(query.scope)}{where}, {span}"
    return report_of(title, keys, uses, query.rates, found.remarks)
