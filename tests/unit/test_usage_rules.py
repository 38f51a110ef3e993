"""How usage is read, split and priced. tests/jobs/test_usage.py asks Slurm itself."""

import time
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from support.harness import REPO

from jupyter_gpu_lab import OptionError, SchedulerError
from jupyter_gpu_lab.accounting.course import class_uses
from jupyter_gpu_lab.accounting.query import parse_query
from jupyter_gpu_lab.accounting.rates import parse_rates
from jupyter_gpu_lab.accounting.report import report_of
from jupyter_gpu_lab.accounting.slurm import parse_sacct
from jupyter_gpu_lab.accounting.tally import Span, tally
from jupyter_gpu_lab.courses.files import read_course

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


NOW = at("2026-11-03")
AUTUMN = Span(date(2026, 10, 1), date(2026, 12, 31), BERLIN, NOW)


def line(job, start, end, held, user="ada", suspended="00:00:00", limit="UNLIMITED"):
    return (
        f"{job}|{user}|lab|{at(start)}|{at(end) if end else 'Unknown'}|{suspended}|{limit}|{held}"
    )


def report(lines, groups=(), period="total", rates=(), span=AUTUMN):
    found = parse_sacct("\n".join(lines), NOW)
    uses = tally(found.holdings, span, groups, period)
    return report_of("", [*groups, "period"], uses, parse_rates(rates), found.remarks)


def cells(made, *names):
    return [tuple(row[name] for name in names) for row in made.rows]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2026-10-25", 25),
        ("Europe/Berlin", "2026-03-29", 23),
        ("America/Santiago", "2026-09-06", 23),  # which has no midnight
        ("America/Havana", "2026-11-01", 25),  # which has two
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
    ],
)
@pytest.mark.parametrize("is_the_machines", [False, True])
def test_a_day_is_as_long_as_its_clocks_say(zone, day, hours, is_the_machines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone if is_the_machines else "Asia/Tokyo")
        time.tzset()
        named = None if is_the_machines else ZoneInfo(zone)
        span = Span(date(2026, 1, 1), date(2026, 12, 31), named, NOW)
        made = report([line(1, "2026-02-01", "2026-11-03", "gres/gpu=1")], (), "day", span=span)
    time.tzset()
    assert dict(cells(made, "period", "gpu_hours"))[day] == hours
    assert made.total["gpu_hours"] == 275 * 24 and made.total["jobs"] == 1


def test_each_run_of_a_job_counts_once_and_only_within_the_days():
    first = line(1, "2026-10-02T00:00", "2026-10-02T01:00", "cpu=2,gres/gpu=1")
    lines = [
        *(first, first),  # as two queries that overlap give it
        line(1, "2026-10-02T02:00", "2026-10-02T04:00", "cpu=2,gres/gpu=1"),  # requeued
        line(2, "2026-09-30T20:00", "2026-09-30T23:00", "gres/gpu=1"),  # one hour in October
        line(3, "2026-09-30T20:00", "2026-09-30T22:00", "gres/gpu=1"),  # none
        line(4, "2026-11-02T20:00", None, "gres/gpu=2"),
        line(5, "2026-10-05T00:00", "2026-10-05T00:00", "gres/gpu=8"),
        line(6, "2026-10-06T00:00", "2026-10-07T06:00", "gres/gpu=1", suspended="1-01:00:00"),
        "7|ada|lab|None|1790000000|00:00:00|60|",
        "8|ada|lab|Unknown|Unknown|00:00:00|Partition_Limit|",
    ]
    made = report(lines, period="month")
    assert cells(made, "period", "jobs", "gpu_hours", "cpu_hours") == [
        ("2026-10", 4, 3 + 1 + 5, 6),
        ("2026-11", 1, 8, 0),
    ]
    assert made.remarks == []


def test_a_job_whose_end_was_lost_does_not_count_for_ever():
    made = report([line(9, "2026-10-02", None, "gres/gpu=1", limit=120)])
    assert made.total["gpu_hours"] == 2 and "lost the end of 1 job (9)" in made.remarks[0]


@pytest.mark.parametrize("text", ["1|ada|lab", "1|a|b|2026-10-02T10:00:00|Unknown|0|5|cpu=1"])
def test_a_sacct_that_a_site_has_wrapped_gives_no_wrong_total(text):
    with pytest.raises(SchedulerError, match="sacct"):
        parse_sacct(text, NOW)


def test_types_slices_and_shards_have_their_own_prices():
    held = [
        "cpu=4,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=40G,gres/gpuutil=90",
        "cpu=1,gres/gpu:A100=1",
        "cpu=6,gres/gpu:a100=1,gres/gpu=3",  # of which Slurm tracks one type
        "cpu=1,gres/gpu:1g.10gb=2,gres/gpu=2",
        "cpu=1,gres/shard:a100=4,gres/shard=4",
        "cpu=8,mem=1G",
    ]
    lines = [line(n, "2026-10-02T00:00", "2026-10-02T01:00", each) for n, each in enumerate(held)]
    made = report(lines, ["type"], rates=["1, A100=2.5", "1g.10gb=0.2 shard=.05", "cpu=0,01"])
    assert cells(made, "type", "gpu_hours", "cpu_hours", "cost") == [
        ("1g.10gb", 2, 1, 0.41),
        ("a100", 4, 11, 10.11),
        ("no GPU", 0, 8, 0.08),
        ("shard", 0, 1, 0.21),
        ("unrecorded", 2, 0, 2),
    ]
    assert made.table()[1][-1] == ["Total", "", "6", "8.00", "4.00", "21.00", "12.81"]
    assert made.remarks == []
    slices, shards = report(lines, rates=["1"]).remarks
    assert "MIG slice costs as much as a whole GPU" in slices and "leaves out shards" in shards
    unknown, unpriced, _ = report(lines, rates=["a10=1"]).remarks
    assert "of the type a10." in unknown and "1g.10gb, a100." in unpriced


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        (" $ 0.80 ", {"gpu": "0.8"}),
        ("0,80 €", {"gpu": "0.8"}),
        ("0,80,h100 = 2,5", {"gpu": "0.8", "h100": "2.5"}),
        ("gpu:H100=2;1", {"gpu": "1", "h100": "2"}),
        ("1,1g.5gb=0.2 CPUs=0", {"gpu": "1", "1g.5gb": "0.2", "cpu": "0"}),
    ],
)
def test_prices_as_people_type_them(text, rates):
    assert parse_rates([text]) == {name: Decimal(price) for name, price in rates.items()}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"rates": [text]}, "not a price") for text in ("1,200", "-1", "nan", "", "a100=")),
        ({"rates": ["1", "2"]}, "two prices"),
        ({"by": ["day,month"]}, "one period"),
        ({"by": ["acount"]}, "Did you mean account"),
        ({"since": "2020-02-30"}, "not a date"),
        ({"since": "1/2/2020"}, "not a date"),
        ({"since": "2020-03", "until": "2020-02"}, "after the last day"),
        ({"since": "1999"}, "at most 10 years"),
        ({"timezone": "Europe/Berlim"}, "Europe/Berlin"),
        ({"users": [" "]}, "needs a name"),
        ({"accounts": ["a=b"]}, "not a name"),
        ({"accounts": ["a"], "everyone": True}, "whole site"),
    ],
)
def test_a_bad_question_is_refused(given, message):
    with pytest.raises(OptionError, match=message):
        parse_query(**given)


def test_a_question_as_people_type_it():
    query = parse_query(
        accounts=["Lab, bio", "lab"], since="2024/1/5", until=" 2024-02", by=["Users, Week", "type"]
    )
    assert (query.scope.accounts, query.groups) == (("lab", "bio"), ("user", "type"))
    assert (query.span.first, query.span.last) == (date(2024, 1, 5), date(2024, 2, 29))
    assert query.span.periods(query.period) == [f"2024-W0{n}" for n in range(1, 10)]
    assert len(parse_query().span.periods("day")) == 30


def test_a_course_has_a_row_for_every_student():
    course = read_course(REPO / "tests/fixtures/course-1/deep-learning.toml")
    lines = [
        line(1, "2026-10-31T22:00", "2026-11-01T01:00", "cpu=4,gres/gpu:a100=2,gres/gpu=2"),
        line(2, "2026-11-02T23:00", None, "gres/gpu:a100=1"),
        line(3, "2026-09-30T23:00", "2026-10-01T02:00", "gres/shard=4", user="bob"),
    ]
    uses = class_uses(course, parse_sacct("\n".join(lines), NOW).holdings, AUTUMN, "month")
    made = report_of("", ["user", "role", "period"], uses, {}, [], with_cpus=False)
    assert made.csv().splitlines() == [
        "user,role,period,jobs,gpu_hours,shard_hours",
        "ada,student,2026-10,1,2.00,0.00",
        "ada,student,2026-11,2,5.00,0.00",
        "alan.t,student,,0,0.00,0.00",
        "bob,other,2026-10,1,0.00,12.00",
        "jmueller,student,,0,0.00,0.00",
    ]
