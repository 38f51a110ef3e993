"""Keeps true a server's `last_activity`, which the idle culler and the class page go by."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.site import site_of

# A server reads from this how often to tell the hub of its activity. 0 is never.
_INTERVAL = "JUPYTERHUB_ACTIVITY_INTERVAL"

_LONGEST_RESTART = timedelta(minutes=5)  # more is an outage, during which nobody could work
_DOWNTIME, _IGNORES_PROXY = "gpulab_downtime", "gpulab_ignores_proxy"  # in the shared settings


def set_report_interval(environment: dict[str, Any], seconds: float) -> None:
    """By itself a server reports every five minutes, and the class page would be that far out."""
    environment.setdefault(_INTERVAL, str(math.ceil(seconds)))


def ignore_proxy_traffic(spawner: Any) -> None:
    """Has the hub go by what its servers report, and not by what passes through its proxy.

    The proxy takes an open tab's polling for activity, and also the adding of a route after a
    restart. A server that reports nothing is still judged by its traffic.
    """
    settings, claims = compat.shared_settings(spawner), site_of(spawner).queue.claims
    if settings.get(_IGNORES_PROXY):
        return
    settings[_IGNORES_PROXY] = True
    compat.hide_proxy_activity(
        spawner, lambda: {each.proxy_spec for each in claims.values() if _reports_activity(each)}
    )


def _reports_activity(spawner: Any) -> bool:
    is_silenced = str(spawner.environment.get(_INTERVAL)) == "0"
    return compat.runs_singleuser(spawner) and not is_silenced


def carry_over_restart(spawner: Any) -> None:
    """Sets the idle time of a server that the hub finds running as it starts.

    The culler may look before any server has reported. So one that was at work is taken to be so
    still, and an outage of the hub does not count as idleness.
    """
    now = datetime.now(UTC).replace(tzinfo=None)
    settings = compat.shared_settings(spawner)
    if _DOWNTIME not in settings:  # once, before the hub has answered anyone
        settings[_DOWNTIME] = now - (compat.last_api_request(spawner) or now)
    outage = max(settings[_DOWNTIME] - _LONGEST_RESTART, timedelta())
    record = spawner.orm_spawner
    if spawner.watch.job.busy or record.last_activity is None:
        record.last_activity = now
    else:
        record.last_activity = min(record.last_activity + outage, now)
