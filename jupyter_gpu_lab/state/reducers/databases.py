"""SQLite's connections, cursors and rows. A connection to a file is opened again on the other side.

Python shows little of how a connection was set up, so most of it is asked of SQLite. What lives
only in the connection, such as a temporary table or a registered function, has it refused.
"""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from ...debug import suppress
from ...store.nfs import is_remote
from ..context import Context, Reduced, Reducer, Unpicklable
from .instances import attributes_of

_ATTRIBUTES = ("isolation_level", "row_factory", "text_factory", "autocommit")
# Those that belong to the connection, not to the file. The last forbids setting some others.
_PRAGMAS = (
    *("analysis_limit", "automatic_index", "busy_timeout", "cache_size", "cell_size_check"),
    *("checkpoint_fullfsync", "foreign_keys", "fullfsync", "ignore_check_constraints"),
    *("journal_mode", "journal_size_limit", "legacy_alter_table", "max_page_count", "mmap_size"),
    *("read_uncommitted", "recursive_triggers", "reverse_unordered_selects", "secure_delete"),
    *("synchronous", "temp_store", "threads", "trusted_schema", "wal_autocheckpoint", "query_only"),
)
_LISTS = {
    "function": "select name || '/' || narg from pragma_function_list where not builtin",
    "collation": "select name from pragma_collation_list",
    "extension": "select name from pragma_module_list where name not glob 'pragma_*'",
}
_NOTHING = "pragma gpulab_nothing"  # SQLite ignores a pragma that it does not know
_LIMITS = range(12)  # SQLITE_LIMIT_LENGTH to SQLITE_LIMIT_WORKER_THREADS


class _Obstacle(NamedTuple):
    what: str  # completes "a connection with"
    remedy: str


class _ConnectionState(TypedDict):
    attributes: dict[str, Any]  # of sqlite3's own
    attached: dict[str, str]  # addresses by schema name
    pragmas: dict[str, Any]
    limits: list[int]
    added: dict[str, Any]  # a subclass's attributes


def _sqlite() -> Any:
    import sqlite3

    return sqlite3


def reducer_for(kind: type) -> Reducer | None:
    if (sqlite := sys.modules.get("sqlite3")) is None:
        return None
    if issubclass(kind, sqlite.Connection):
        return _reduce_connection
    if issubclass(kind, sqlite.Cursor):
        return _reduce_cursor
    return _reduce_row if issubclass(kind, sqlite.Row) else None


def _ask(connection: Any, sql: str, *parameters: Any) -> list[tuple]:
    """Plain rows, whatever the connection's factories and its class would make of them."""
    factory, connection.text_factory = connection.text_factory, str
    try:
        return _sqlite().Cursor(connection).execute(sql, parameters).fetchall()
    finally:
        connection.text_factory = factory


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_closed(connection: Any) -> bool:
    try:
        connection.total_changes  # noqa: B018
    except _sqlite().ProgrammingError:
        return True
    return False


def _refusal(context: Context, value: Any, name: str, obstacle: _Obstacle) -> Unpicklable:
    """A result's note has no place for a remedy, so there the name says what is wrong."""
    if context.returning:
        return Unpicklable(type(value), f"{name} with {obstacle.what}")
    return Unpicklable(type(value), name, f"it has {obstacle.what}, so {obstacle.remedy}")


def _reduce_connection(context: Context, connection: Any) -> Reduced:
    """When comparing, all is state. So no change replaces the notebook's own connection."""
    kind = type(connection)
    if _is_closed(connection):
        arguments: tuple = () if context.comparing else (kind, ":memory:", 0, True)
        return _connect, arguments, [None], None, None, _set_connection
    obstacle = _obstacle(connection)
    if context.comparing:
        state = (obstacle, connection.total_changes) if obstacle else _state_of(connection, False)
        return _connect, (), [state], None, None, _set_connection
    if obstacle:
        raise _refusal(context, connection, "sqlite3.Connection", obstacle)
    _warn_of_shared_log(context, connection)
    address = _addresses(connection, with_modes=True)["main"]
    arguments = (kind, address, _detected_types(connection), _is_for_one_thread(connection))
    return _connect, arguments, [_state_of(connection, True)], None, None, _set_connection


def _warn_of_shared_log(context: Context, connection: Any) -> None:
    """Connections coordinate a write-ahead log through memory, which two hosts do not share."""
    path = Path(_ask(connection, "pragma database_list")[0][2])
    if _ask(connection, "pragma journal_mode") == [("wal",)] and is_remote(path.parent):
        context.warnings.append(
            f"{path.name} is in WAL mode, which two hosts cannot use at once without damage. "
            "Run `pragma journal_mode = delete` first, or close it here and open it in the cell."
        )


def _obstacle(connection: Any) -> _Obstacle | None:
    """What the connection has that a new one would lack."""
    if connection.in_transaction:
        return _Obstacle("an open transaction", "commit() it first")
    if _has_callback(connection):
        return _Obstacle("a trace, progress or authorizer callback", "remove that first")
    for _, schema, path in _ask(connection, "pragma database_list"):
        if schema == "temp":
            for kind, name in _ask(connection, "select type, name from temp.sqlite_master"):
                return _Obstacle(f"the temporary {kind} {name!r}", "drop that first")
        elif not path:
            return _Obstacle("a database in memory", "keep that in a file")
    if _ask(connection, "pragma locking_mode") == [("exclusive",)]:
        return _Obstacle("an exclusive lock on its file", "set locking_mode to normal")
    for kind, name in sorted(_registered(connection) - _built_in()):
        return _Obstacle(f"the {kind} {name.partition('/')[0]!r}", "register that in the cell")
    return None


def _has_callback(connection: Any) -> bool:
    """No attribute gives them, but the collector sees them."""
    usual = [connection.row_factory, connection.text_factory, *attributes_of(connection).values()]
    return any(
        callable(each)
        and not isinstance(each, type)
        and getattr(each, "__wrapped__", None) is not connection  # its cache of statements
        and not any(each is other for other in usual)
        for each in gc.get_referents(connection)
    )


def _registered(connection: Any) -> set[tuple[str, str]]:
    found = {(kind, name) for kind, sql in _LISTS.items() for (name,) in _ask(connection, sql)}
    # `pragma case_sensitive_like` registers these, and travels.
    return found - {("function", "like/2"), ("function", "like/3")}


@cache
def _built_in() -> set[tuple[str, str]]:
    with closing(_sqlite().connect(":memory:")) as fresh:
        return _registered(fresh)


def _state_of(connection: Any, with_modes: bool) -> _ConnectionState:
    pragmas = {name: row[0] for name in _PRAGMAS for row in _ask(connection, f"pragma {name}")}
    pragmas["case_sensitive_like"] = _ask(connection, "select 'a' not like 'A'")[0][0]
    attached = _addresses(connection, with_modes)
    del attached["main"]
    return _ConnectionState(
        attributes={n: getattr(connection, n) for n in _ATTRIBUTES if hasattr(connection, n)},
        attached=attached,
        pragmas=pragmas,
        limits=[connection.getlimit(number) for number in _LIMITS],
        added=dict(attributes_of(connection)),
    )


def _addresses(connection: Any, with_modes: bool) -> dict[str, str]:
    """By schema name. With a mode, a file that a node lacks is an error, and is not made empty."""
    addresses = {}
    for _, schema, path in _ask(connection, "pragma database_list"):
        if schema != "temp":
            mode = "ro" if with_modes and _is_read_only(connection, schema) else "rw"
            addresses[schema] = f"{Path(path).as_uri()}?mode={mode}"
    return addresses


@contextmanager
def _pragmas_off(connection: Any, *names: str) -> Iterator[None]:
    before = {name: _ask(connection, f"pragma {name}")[0][0] for name in names}
    try:
        for name in names:
            _ask(connection, f"pragma {name} = 0")
        yield
    finally:
        for name, value in before.items():
            _ask(connection, f"pragma {name} = {value}")


def _is_read_only(connection: Any, schema: str) -> bool:
    """Only trying to write can tell. This write changes nothing, and is rolled back."""
    sqlite = _sqlite()
    with _pragmas_off(connection, "busy_timeout", "query_only"):
        _ask(connection, "begin")
        try:
            _ask(connection, f"pragma {_quoted(schema)}.incremental_vacuum(1)")
        except sqlite.OperationalError as error:  # or another connection is writing
            return error.sqlite_errorcode & 0xFF == sqlite.SQLITE_READONLY
        finally:
            if connection.in_transaction:
                _ask(connection, "rollback")
    return False


def _detected_types(connection: Any) -> int:
    """The argument `detect_types`, found by seeing whether a converter is called."""
    sqlite, mark = _sqlite(), object()
    probes = {
        sqlite.PARSE_DECLTYPES: "select rootpage from sqlite_master where 0 union all select 1",
        sqlite.PARSE_COLNAMES: 'select 1 as "probe [int]"',
    }
    converters = dict(sqlite.converters)
    sqlite.converters.update(dict.fromkeys(("INT", "INTEGER"), lambda _: mark))
    try:
        return sum(flag for flag, sql in probes.items() if _ask(connection, sql) == [(mark,)])
    finally:
        del sqlite.converters["INT"], sqlite.converters["INTEGER"]
        sqlite.converters.update(converters)


def _is_for_one_thread(connection: Any) -> bool:
    """The argument `check_same_thread`."""
    answers = []

    def ask() -> None:
        with suppress(_sqlite().ProgrammingError):
            answers.append(connection.getlimit(0))

    (thread := threading.Thread(target=ask)).start()
    thread.join()
    return not answers


def _connect(kind: Any, address: str, detect_types: int, is_for_one_thread: bool) -> Any:
    base = _sqlite().Connection
    connection = base.__new__(kind)
    options = {"detect_types": detect_types, "check_same_thread": is_for_one_thread}
    try:
        base.__init__(connection, address, uri=True, **options)
    except _sqlite().OperationalError as error:
        raise OSError(f"{error}: {address.partition('?')[0].removeprefix('file://')}") from None
    return connection


def _set_connection(connection: Any, wrapped: list[_ConnectionState | None]) -> None:
    if (state := wrapped[0]) is None:
        _sqlite().Connection.close(connection)
        return
    present = _state_of(connection, with_modes=False)
    for schema in present["attached"].keys() - state["attached"].keys():
        _ask(connection, f"detach {_quoted(schema)}")
    for schema, address in state["attached"].items():
        if schema not in present["attached"]:
            _attach(connection, schema, address)
    for name, value in state["pragmas"].items():
        if present["pragmas"].get(name) != value:
            _ask(connection, f"pragma {name} = {value}")
    for number, limit in enumerate(state["limits"]):
        connection.setlimit(number, limit)
    for name, value in state["attributes"].items():
        if present["attributes"][name] != value:  # setting isolation_level may commit
            setattr(connection, name, value)
    attributes_of(connection).update(state["added"])


def _attach(connection: Any, schema: str, address: str) -> None:
    """The notebook's own connection may not have been opened to take addresses."""
    from urllib.parse import unquote, urlsplit

    parts = urlsplit(address)
    path = unquote(parts.path)
    if not Path(path).exists():
        raise FileNotFoundError(path)
    _ask(
        connection, f"attach ? as {_quoted(schema)}", address if parts.query == "mode=ro" else path
    )


def _reduce_cursor(context: Context, cursor: Any) -> Reduced:
    has_rows = any(type(each).__name__ == "Statement" for each in gc.get_referents(cursor))
    is_open = _is_open(cursor)
    if has_rows and is_open and not context.comparing:
        obstacle = _Obstacle("rows that were not fetched", "fetchall() first")
        raise _refusal(context, cursor, "sqlite3.Cursor", obstacle)
    columns = None if cursor.description is None else [each[0] for each in cursor.description]
    outcome = (columns, cursor.rowcount, cursor.lastrowid, has_rows) if is_open else None
    state = (outcome, cursor.arraysize, cursor.row_factory, dict(attributes_of(cursor)))
    return _cursor, (type(cursor), cursor.connection), state, None, None, _set_cursor


def _is_open(cursor: Any) -> bool:
    """A cursor checks that it is open before it looks at the statement."""
    sqlite = _sqlite()
    if _is_closed(cursor.connection):
        return False
    if any(type(each).__name__ == "Statement" for each in gc.get_referents(cursor)):
        return True
    try:
        sqlite.Cursor.fetchone(cursor)  # it has no rows to lose
    except sqlite.ProgrammingError:
        return False
    return True


def _cursor(kind: Any, connection: Any) -> Any:
    base = _sqlite().Cursor
    cursor = base.__new__(kind)
    base.__init__(cursor, connection)
    return cursor


def _set_cursor(cursor: Any, state: tuple) -> None:
    outcome, cursor.arraysize, cursor.row_factory, added = state
    attributes_of(cursor).update(added)
    if _is_closed(cursor.connection):
        return
    if outcome is None:
        _sqlite().Cursor.close(cursor)
        return
    columns, count, last_row, _ = outcome
    if cursor.description or cursor.rowcount >= 0:
        _sqlite().Cursor.execute(cursor, _NOTHING)
    if count >= 0 or last_row:
        _repeat_counts(cursor, count, last_row)
    if columns is not None and count < 0:
        _describe(cursor, columns)


def _repeat_counts(cursor: Any, count: int, last_row: int | None) -> None:
    """`rowcount` and `lastrowid` cannot be assigned, so make as many rows in a scratch database."""
    connection, base = cursor.connection, _sqlite().Cursor
    if connection.in_transaction:  # of the user's, which this must not end
        return
    with _pragmas_off(connection, "query_only"):
        _ask(connection, "attach ':memory:' as gpulab_scratch")
        try:
            _ask(connection, "create table gpulab_scratch.last (x)")
            _ask(connection, "create table gpulab_scratch.many (x primary key) without rowid")
            _ask(connection, "insert into gpulab_scratch.last (rowid) values (?)", last_row or 0)
            if last_row is not None:
                base.execute(cursor, _NOTHING)  # which reads the last row's id
            if count >= 0:
                numbers = "with recursive n(x) as (values (1) union all select x + 1 from n)"
                sql = f"insert into gpulab_scratch.many {numbers} select x from n limit ?"
                base.executemany(cursor, sql, [(count,)])
        finally:
            if connection.in_transaction:
                _ask(connection, "commit")
            _ask(connection, "detach gpulab_scratch")


def _describe(cursor: Any, columns: list[str]) -> Any:
    """Give it a `description`, and no rows."""
    nulls = ", ".join(f"null as {_quoted(name)}" for name in columns)
    return _sqlite().Cursor.execute(cursor, f"select {nulls} where 0")


def _reduce_row(context: Context, row: Any) -> Reduced:
    columns = tuple(row.keys())
    columns = context.notes.setdefault(("columns", columns), columns)  # written once
    return _row, (type(row), columns, tuple(row))


def _row(kind: Any, columns: tuple[str, ...], values: tuple) -> Any:
    return _sqlite().Row.__new__(kind, _cursor_with(columns), values)


@cache
def _cursor_with(columns: tuple[str, ...]) -> Any:
    """A row takes its keys from a cursor, whose connection need not be open."""
    with closing(_sqlite().connect(":memory:")) as connection:
        return _describe(connection.cursor(), list(columns))
