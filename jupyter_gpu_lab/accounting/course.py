"""A course's report: its account's use, with a row for every student."""

from collections.abc import Iterable

from ..courses.course import Course
from ..courses.review import review_usage
from .rates import Rates
from .records import Holding, Scope
from .report import Report, report_of
from .slurm import Accounts
from .sources import own_name
from .tally import TOTAL, Span, Use, tally


def class_uses(
    course: Course, holdings: Iterable[Holding], span: Span, period: str
) -> dict[tuple[str, ...], Use]:
    """By user, role and period. Anyone else who used the account is there too."""
    uses = tally(holdings, span, ["user"], period)
    for student in set(course.students) - {user for user, _ in uses}:
        uses[student, TOTAL if period == TOTAL else ""] = Use()
    roles = dict.fromkeys(course.students, "student")
    roles |= dict.fromkeys(course.instructors, "instructor")
    return {(user, roles.get(user, "other"), when): use for (user, when), use in uses.items()}


def course_report(course: Course, span: Span, period: str, rates: Rates, timeout: float) -> Report:
    """Hidden jobs are only a remark here, since a student may ask for their own row."""
    accounts, scope = Accounts(own_name(), timeout), Scope(accounts=(course.account,))
    found = accounts.holdings(scope, span.since, span.until)
    hidden = accounts.why_hidden(scope)
    remarks = review_usage(course, timeout) + found.remarks
    remarks += [hidden] if hidden else accounts.doubts(scope)
    uses = class_uses(course, found.holdings, span, period)
    keys = ["user", "role", "period"]
    return report_of(f"{course.title}, {span}", keys, uses, rates, remarks, "cpu" in rates)
