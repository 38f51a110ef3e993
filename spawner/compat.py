"""Every use of what JupyterHub and batchspawner do not document, each with its reason.

A release of theirs may change any of these, so pyproject.toml bounds their versions, and
tests/hub/test_compat.py looks for each name in the installed ones. Before you raise a bound, run
the hub's tests, since a name can stay while its meaning changes.
"""

import asyncio
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from batchspawner.api import BatchSpawnerAPIHandler
from jupyterhub import apihandlers, handlers, orm
from jupyterhub.handlers.pages import SpawnPendingHandler as SpawnPendingHandler
from jupyterhub.objects import Server

Route = tuple[str, type]

# What a spawner is doing. Its public `pending` gives only the first of these that holds.


def is_starting(spawner: Any) -> bool:
    """Whether `start` is running. A poll at that time must not say that the server has ended."""
    return spawner._start_pending


def is_stopping(spawner: Any) -> bool:
    """Whether a stop has begun. `pending` hides that while a cancelled spawn unwinds."""
    return spawner._stop_pending


def is_being_checked(spawner: Any) -> bool:
    """Whether this poll is the hub's first after a restart, which decides if the server stays."""
    return spawner._check_pending


def log_name(spawner: Any) -> str:
    """The user and the server, as the hub's own log lines name them."""
    return spawner._log_name


# Spawns and stops that are under way. JupyterHub has no call to cancel or to await one.


def spawn_task(spawner: Any) -> asyncio.Future | None:
    return spawner._spawn_future


def stop_task(spawner: Any) -> asyncio.Future | None:
    """The attribute exists only once the spawner has been stopped for the first time."""
    return getattr(spawner, "_stop_future", None)


def remember_options(spawner: Any, options: dict[str, Any]) -> None:
    """Sets those that a start with none will use. JupyterHub saves them before any check."""
    spawner.orm_spawner.user_options = options
    spawner.user.db.commit()


# Taking up a spawn again after a restart. `User.spawn` would make a new token and a new job, so
# its other steps are done here.


def adopt_spawn(spawner: Any, task: asyncio.Task) -> None:
    """Has the hub show `task` as a pending spawn, and keep its error for the user's page."""

    def settle(_: asyncio.Task) -> None:
        spawner._spawn_pending = False
        if task.cancelled() or task.exception() is None:
            spawner._spawn_future = None

    spawner._spawn_pending, spawner._spawn_future = True, task
    task.add_done_callback(settle)


def add_server_record(spawner: Any, base_url: str) -> None:
    """Gives the spawner a row in the hub's table of servers, to hold its address."""
    database, record = spawner.user.db, orm.Server(base_url=base_url)
    database.add(record)
    database.flush()
    spawner.server = Server(orm_server=record)
    database.commit()


async def route_when_up(spawner: Any) -> None:
    """Waits until the server answers, and until the hub's proxy runs, and then adds its route."""
    user = spawner.user
    await user._wait_up(spawner)
    # Shielded, or cancelling this spawn would cancel the future that the whole hub waits on.
    await asyncio.shield(user.settings["app"]._start_future)
    await user.settings["proxy"].add_user(user, spawner.name)


async def remove_route(spawner: Any) -> None:
    """A spawner reaches the proxy only through the settings of the hub's web application."""
    await spawner.user.settings["proxy"].delete_user(spawner.user, spawner.name)


# Activity


def hide_proxy_activity(spawner: Any, routes: Callable[[], Collection[str]]) -> None:
    """Has the hub's proxy give no `last_activity` for these routes, as some proxies never do.

    The hub copies that time to the server's record, and no setting stops only that.
    """
    proxy = spawner.user.settings["proxy"]
    fetch = proxy.get_all_routes

    async def get_all_routes(*args: Any, **kwargs: Any) -> dict[str, Any]:
        found = await fetch(*args, **kwargs)
        for route in found.keys() & routes():
            found[route]["data"].pop("last_activity", None)
        return found

    proxy.get_all_routes = get_all_routes


def runs_singleuser(spawner: Any) -> bool:
    """Whether its command is JupyterHub's own server, which tells the hub of its activity."""
    command = " ".join(spawner.cmd or ["jupyterhub-singleuser"])
    return any(name in command for name in ("singleuser", "labhub"))


def last_api_request(spawner: Any) -> datetime | None:
    """When a token was last used. Servers use theirs often, so this tells when the hub last ran."""
    used = orm.APIToken.last_activity
    return (
        spawner.user.db.query(used).filter(used.isnot(None)).order_by(used.desc()).limit(1).scalar()
    )


# The hub's web application


def shared_settings(spawner: Any) -> dict[str, Any]:
    """One dict for all of a hub's spawners and handlers: the only place for state of ours."""
    return spawner.user.settings


def page_templates(handler: Any) -> Any:
    """The hub's Jinja environment, in which our pages can extend its `page.html`."""
    return handler.settings["jinja2_env"]


def spawner_class(handler: Any) -> type:
    """The hub imports every installed spawner, so our routes must ask which one is in use."""
    return handler.settings["spawner_class"]


def install_routes(api: list[Route], pages: list[Route]) -> None:
    """Adds routes as batchspawner does, by changing the hub's lists when it is imported.

    That spares admins a setting, and lets us take batchspawner's own route out.
    """
    kept = [each for each in apihandlers.default_handlers if each[1] is not BatchSpawnerAPIHandler]
    apihandlers.default_handlers[:] = kept + [route for route in api if route not in kept]
    handlers.default_handlers += [page for page in pages if page not in handlers.default_handlers]


def replace_progress_page(handler: type) -> None:
    """A spawner has no hook for that page, and `template_paths` is the admin's setting."""
    handlers.default_handlers[:] = [
        (route[0], handler) if route[1] is SpawnPendingHandler else route
        for route in handlers.default_handlers
    ]


# batchspawner


def address_of_node(spawner: Any, node: str) -> str:
    """Applies the admin's `state_exechost_exp`, which batchspawner reads from squeue's line."""
    spawner.job_status = f"RUNNING {node}"
    return spawner.state_gethost()
