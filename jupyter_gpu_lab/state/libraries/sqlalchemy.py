"""SQLAlchemy. An engine is made again from its address and its options, with an empty pool."""

import inspect
import os
from typing import Any

from ..context import MISSING, Context, Reduced, Reducer, Unpicklable
from ..reducers import classes
from .base import Library, lazy

sqlalchemy = lazy("sqlalchemy")

# The arguments of create_engine, by the attributes of a pool that keep them.
_OF_A_POOL = {
    "_recycle": "pool_recycle",
    "_pre_ping": "pool_pre_ping",
    "_max_overflow": "max_overflow",
    "_timeout": "pool_timeout",
}
_MAKERS = ("sqlalchemy.engine.create", "sqlalchemy.engine.default", "sqlalchemy.util.langhelpers")


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, type):
        return _reduce_mapped if kind.__module__ == "sqlalchemy.orm.decl_api" else None
    if kind is sqlalchemy.engine.Engine:
        return _reduce_engine
    if issubclass(kind, sqlalchemy.engine.Engine):
        return _reduce_variant
    return _reduce_connection if kind is sqlalchemy.engine.Connection else None


def _reduce_mapped(context: Context, cls: type) -> Reduced:
    """Only its class statement can map a class to its table."""
    if classes.travels_by_value(cls):
        raise Unpicklable(type(cls), "class that SQLAlchemy maps")
    return classes.reduce_class(context, cls)


def _reduce_engine(context: Context, engine: Any) -> Reduced:
    url = engine.url
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite and (url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"):
        raise Unpicklable(type(engine), "Engine with a database in memory", "keep that in a file")
    options = _dialect_options(engine.dialect) | _pool_options(engine.pool)
    options |= {"hide_parameters": engine.hide_parameters, "logging_name": engine.logging_name}
    if (held := _held_by_creator(engine)) is None:
        options["creator"] = engine.pool._creator
    else:
        options["connect_args"] = dict(held["cparams"])
        if is_sqlite and not (context.comparing or held["cparams"].get("uri")):
            path = held.get("cargs_tup", held.get("cargs"))[0]
            if path != os.path.abspath(url.database):  # it was made in another folder
                url = url.set(database=path)
    state = (engine.echo, dict(engine.get_execution_options()), _listeners(engine))
    address = url.render_as_string(hide_password=False)
    return _engine, (address, options), state, None, None, _set_engine


def _dialect_options(dialect: Any) -> dict[str, Any]:
    """Those that differ from a new dialect's. Connecting works out some others."""
    fresh, options = type(dialect)(dbapi=dialect.dbapi), {}
    for name in sorted(sqlalchemy.util.get_cls_kwargs(type(dialect)) - {"self", "dbapi"}):
        stored = ("_on_connect_isolation_level",) if name == "isolation_level" else ()
        for attribute in stored or (f"_user_defined_{name}", f"_{name}", name):
            value = vars(dialect).get(attribute, MISSING)
            if value is not MISSING:
                if value != getattr(fresh, attribute, MISSING) and name != "compiler_linting":
                    options[name] = value
                break
    return options


def _pool_options(pool: Any) -> dict[str, Any]:
    options = {name: vars(pool)[key] for key, name in _OF_A_POOL.items() if key in vars(pool)}
    if isinstance(pool, sqlalchemy.pool.QueuePool):
        options |= {"pool_size": pool.size(), "pool_use_lifo": pool._pool.use_lifo}
    return options | {"poolclass": type(pool)}


def _held_by_creator(engine: Any) -> Any:
    """The variables of the function that connects, which alone has the driver's arguments."""
    creator = engine.pool._creator
    if getattr(creator, "__module__", None) != "sqlalchemy.engine.create":
        return None
    return inspect.getclosurevars(creator).nonlocals


def _listeners(engine: Any) -> list[tuple[int, str, Any]]:
    """Those added to the engine, its pool or its dialect, and not by create_engine."""
    return [
        (number, event.name, listener)
        for number, owner in enumerate((engine, engine.pool, engine.dialect))
        for event in owner.dispatch._event_descriptors
        for listener in event.listeners
        if getattr(listener, "__globals__", {}).get("__name__") not in _MAKERS
    ]


def _engine(address: str, options: dict[str, Any]) -> Any:
    return sqlalchemy.create_engine(address, **options)


def _set_engine(engine: Any, state: tuple) -> None:
    echo, options, listeners = state
    if echo != engine.echo:
        engine.echo = echo
    engine.update_execution_options(**options)
    present = _listeners(engine)
    for number, name, listener in (each for each in listeners if each not in present):
        owner = (engine, engine.pool, engine.dialect)[number]
        getattr(owner.dispatch, name).for_modify(owner.dispatch).listeners.append(listener)
        if owner is not engine.pool:
            owner._has_events = True


def _reduce_variant(context: Context, engine: Any) -> Reduced:
    """One from `engine.execution_options()`."""
    if not hasattr(engine, "_proxied"):
        raise Unpicklable(type(engine))
    return _variant, (engine._proxied, dict(engine.get_execution_options()))


def _variant(engine: Any, options: dict[str, Any]) -> Any:
    return engine.execution_options(**options)


def _reduce_connection(context: Context, connection: Any) -> Reduced:
    """An open one may have a transaction, tables or settings that only its server knows of."""
    if not connection.closed and not context.comparing:
        remedy = "connect from its engine in the cell"
        raise Unpicklable(type(connection), "Connection that is open", remedy)
    return _closed_connection, (connection.engine, connection.closed)


def _closed_connection(engine: Any, is_closed: bool) -> Any:
    """As one is left after `with engine.connect() as connection`. It reaches no server."""
    connection = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.pool.NullPool).connect()
    connection.close()
    connection.engine, connection.dialect = engine, engine.dialect
    return connection


LIBRARY = Library("sqlalchemy", reducer_for=reducer_for)
