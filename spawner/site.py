"""What all of one hub's spawners share."""

import asyncio
import grp
import hashlib
import logging
import os
import pwd
from pathlib import Path
from typing import Any

from jupyter_gpu_lab.courses.catalogue import Catalogue
from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.offer import Offer
from jupyter_gpu_lab.spawner.options.schema import parse_limits, parse_profiles
from jupyter_gpu_lab.spawner.settings import ignored_settings
from jupyter_gpu_lab.spawner.slurm.client import Slurm, find_user
from jupyter_gpu_lab.spawner.slurm.queue import Queue

SITE = "gpulab_site"  # its key in the settings that the hub's users share


class Site:
    """The hub's one link to Slurm, its one view of the queue, and its courses."""

    def __init__(
        self, slurm: Slurm, queue: Queue, catalogue: Catalogue | None, log: logging.Logger
    ) -> None:
        self.slurm, self.queue, self._catalogue, self._log = slurm, queue, catalogue, log
        self._logged: object = None  # the courses whose faults are in the log

    async def courses(self) -> dict[str, Course | OptionError]:
        courses = await asyncio.to_thread(self._catalogue.read) if self._catalogue else {}
        if courses is not self._logged:
            self._logged = courses
            for course in courses.values():
                if isinstance(course, OptionError):
                    self._log.error("A course is left out: %s", course)
        return courses

    async def offer(self, spawner: Any) -> Offer:
        name, hub_groups = spawner.req_username, {group.name for group in spawner.user.groups}
        spawner.unix_user, groups = await asyncio.to_thread(_identify, name)
        courses, access, nodes = await asyncio.gather(
            self.courses(), self.slurm.access(name, groups), self.slurm.nodes()
        )
        profiles, limits = parse_profiles(spawner.profiles), parse_limits(spawner.limits)
        return Offer(name, groups | hub_groups, profiles, limits, courses, access, nodes)


def site_of(spawner: Any) -> Site:
    """Made from the first spawner that asks, since all of a hub's have the same settings."""
    settings = compat.shared_settings(spawner)
    if SITE not in settings:
        settings[SITE] = _new_site(spawner)
    return settings[SITE]


def _new_site(spawner: Any) -> Site:
    log, folder = spawner.log, spawner.course_folder
    for name in ignored_settings(spawner.config):
        log.warning("GpuLabSpawner ignores batchspawner's %s. Use profiles instead.", name)
    slurm = Slurm(spawner.slurm_timeout, spawner.exec_prefix, log)
    # Two hubs can share a cluster, but not the address at which its nodes reach them.
    address = spawner.hub_connect_url or spawner.hub.api_url
    queue = Queue(slurm, hashlib.sha256(address.encode()).hexdigest()[:12], log)
    catalogue = Catalogue(Path(folder).expanduser().absolute()) if folder else None
    return Site(slurm, queue, catalogue, log)


def _identify(name: str) -> tuple[pwd.struct_passwd, set[str]]:
    entry, groups = find_user(name), set()
    for number in os.getgrouplist(name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(number).gr_name)
    return entry, groups
