"""A class's user names, from a roster as a spreadsheet or a course system saves it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from ..errors import OptionError, suggest
from ..text import read_text

MAX_STUDENTS = 20_000
_MAX_BYTES = 16 * 2**20
_TITLE_ROWS = 20
_SEPARATORS = ",;\t|"
_USER = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,63}")
_ADDRESS = re.compile(r"(?:.*<)?(?:mailto:)?([^\s<>@]+)@([^\s<>@]+)>?")
# Headings, as `_heading` spells them, with the surest first.
_LOGINS = (
    *("username", "usernames", "loginid", "sisloginid", "login", "loginname", "netid"),
    *("unixname", "benutzername", "user", "users"),
)
_MAILS = ("email", "emailaddress", "emails", "mail", "emailadresse", "primaryemail")
_VAGUE = ("userid", "uid", "account")  # often a student number
_LISTS = ("student", "students", "name", "names", "roster", "id")  # only over a single column
# Rows that Canvas adds to every export.
_NOT_STUDENTS = ("points possible", "student, test", "test student")


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Table(NamedTuple):
    """The rows of students, and the columns to take a name from: the first that is filled."""

    rows: list[_Row]
    columns: list[int]


class UserName(NamedTuple):
    name: str  # empty if the text is no user name
    domain: str  # empty unless it is an e-mail address


class Roster(NamedTuple):
    students: tuple[str, ...]
    remarks: tuple[str, ...] = ()
    bad_rows: tuple[str, ...] = ()


def user_name(text: str) -> UserName:
    text = _tidy(text).lower().lstrip("'")  # a spreadsheet's mark for text
    address = _ADDRESS.fullmatch(text)
    name, domain = address.groups() if address else (text, "")
    return UserName(name, domain) if _USER.fullmatch(name) else UserName("", "")


def read_roster(
    path: Path,
    column: str | None = None,
    domains: Collection[str] = (),
    skip_bad_rows: bool = False,
) -> Roster:
    """`column` is the heading of the user names, and `domains` those that addresses may be at.

    If most rows are bad, none is skipped: that may be the wrong column, and name the wrong people.
    """
    rows, columns = _table(read_text(path, _MAX_BYTES, lenient=True), column, path)
    given = [
        (line, next((cells[n] for n in columns if n < len(cells) and cells[n]), ""))
        for line, cells in rows
        if not any(cell.lower() in _NOT_STUDENTS for cell in cells[:2])
    ]
    domains = domains or _usual_domain(text for _, text in given)
    students, remarks, bad_rows = set(), [], []
    for line, text in given:
        if not text:
            remarks.append(f"{path}, line {line}: it has no user name, so it is left out.")
        elif fault := _fault_of(text, domains):
            bad_rows.append(f"{path}, line {line}: {fault}")
        else:
            students.add(user_name(text).name)
    if bad_rows and (not skip_bad_rows or len(bad_rows) > len(students)):
        more = f" {len(bad_rows):,} rows are wrong in all." if len(bad_rows) > 1 else ""
        raise OptionError(bad_rows[0] + more)
    if len(students) > MAX_STUDENTS:
        raise OptionError(f"{path} has over {MAX_STUDENTS:,} students, the most a course can have.")
    if not students:
        raise OptionError(f"{path} names no student. Give it a column headed username or email.")
    return Roster(tuple(sorted(students)), tuple(remarks), tuple(bad_rows))


def _usual_domain(texts: Iterable[str]) -> list[str]:
    """That of most addresses, if there are any."""
    counts = Counter(user_name(text).domain for text in texts if "@" in text)
    return [domain for domain, _ in counts.most_common() if domain][:1]


def _fault_of(text: str, domains: Collection[str]) -> str:
    name, domain = user_name(text)
    if not name:
        return (
            f"{text[:80]!r} is neither a user name nor an e-mail address. Fix the row, or set "
            "roster_column in the course file."
        )
    if domain and domain not in domains:  # ada@elsewhere.example need not be this cluster's ada
        return (
            f"this address is at {domain}, not {' or '.join(domains)}, so it may not match a user "
            "here. Write the user name, or list the domains that do match under email_domains in "
            "the course file."
        )
    return ""


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell)
    cell = "".join(char for char in cell if unicodedata.category(char) != "Cf").strip()
    return re.sub(r'^=?"(.*)"$', r"\1", cell).strip()  # ="0123" keeps a number's zeros


def _heading(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def _rows(text: str, separator: str, path: Path) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=False)
    rows, line = [], 1
    try:
        for raw in reader:
            cells = list(map(_tidy, raw))
            is_note = cells and cells[0].startswith(("#", "sep=")) and not any(cells[1:])
            if any(cells) and not is_note:
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise OptionError(f"{path}, line {line}: {error}. Check its quotation marks.") from None
    return rows


def _check_quotes(text: str, separator: str, path: Path) -> None:
    """A quotation mark that is never closed would swallow the students after it.

    The csv module says nothing of that. So one more line is added, which must come out as a row of
    its own.
    """
    lines = [*text.split("\n"), "end"]
    reader = csv.reader((f"{s}\n" for s in lines), delimiter=separator, skipinitialspace=True)
    starts = [0, *(reader.line_num for _ in reader)]
    if starts[-2] < len(lines) - 1:
        raise OptionError(f"{path}, line {starts[-2] + 1}: a quotation mark is never closed.")


def _table(text: str, column: str | None, path: Path) -> _Table:
    """Finds the separator and the header together, by trying each separator on the first rows.

    Title rows above the header mislead `csv.Sniffer`, and can themselves say "Users". The header
    is the row with a heading that we know and the most cells; of equals, the first.
    """
    wanted = [_heading(column)] if column else [*_LOGINS, *_MAILS, *_VAGUE]
    filled_lines = [line for line in text.split("\n", 2000)[:2000] if line.strip()]
    start = "\n".join(filled_lines[:100])
    tops = {each: _rows(start, each, path)[:_TITLE_ROWS] for each in _SEPARATORS}
    usual = max(_SEPARATORS, key=lambda each: sum(len(row.cells) > 1 for row in tops[each]))
    separator, number, best = usual, None, None
    for each, top in tops.items():
        for n, row in enumerate(top):
            rank = (sum(map(bool, row.cells)), -n, each == usual)
            is_header = _is_header(row.cells, top[n + 1 :], wanted, first=n == 0)
            if is_header and (best is None or rank > best):
                separator, number, best = each, n, rank
    rows = _rows(text, separator, path)
    _check_quotes(text, separator, path)
    if number is None:
        if column:
            hint = suggest(column, [cell for row in tops[usual][:5] for cell in row.cells])
            raise OptionError(f"{path} has no column headed {column!r}.{hint}")
        return _without_header(rows, path)
    header = rows[number].cells
    headings = list(map(_heading, header))
    surest, *others = [headings.index(name) for name in wanted if name in headings]
    columns = [surest, *(n for n in others if headings[n] in _MAILS)]
    # An export of several pages repeats its header.
    return _Table([row for row in rows[number + 1 :] if row.cells != header], columns)


def _is_header(cells: list[str], below: list[_Row], wanted: list[str], first: bool) -> bool:
    headings = set(map(_heading, cells))
    # Further down a list of plain names, `user` or `mail` may be somebody.
    return bool(headings & set(wanted)) and (first or bool(below)) and "@" not in "".join(cells)


def _is_title(row: _Row) -> bool:
    names = [user_name(cell).name for cell in row.cells if cell]
    return not any(names) or (len(names) == 1 and names[0] in _LISTS)


def _without_header(rows: list[_Row], path: Path) -> _Table:
    """A plain list of names, or a table in which one column holds e-mail addresses."""
    rows = list(dropwhile(_is_title, rows))
    if len(rows) == 1:
        line, cells = rows[0]
        if all(user_name(cell).domain for cell in cells if cell):  # a mail's To: line
            return _Table([_Row(line, [cell]) for cell in cells if cell], [0])
    filled = {n for row in rows for n, cell in enumerate(row.cells) if cell}
    if len(filled) <= 1:
        return _Table(rows, list(filled))
    mails = {n for row in rows for n, cell in enumerate(row.cells) if user_name(cell).domain}
    if len(mails) != 1:
        raise OptionError(
            f"{path}, line {rows[0].line}: cannot tell which column holds the user names. Head it "
            "username or email, or set roster_column in the course file."
        )
    if not any(user_name(cell).domain for cell in rows[0].cells):
        rows = rows[1:]  # headings that we do not know
    return _Table(rows, list(mails))
