"""What all of one hub's spawners share."""

import asyncio
import grp
import hashlib
import os
import pwd
from pathlib import Path
from typing import Any

from jupyter_gpu_lab.courses.catalogue import Catalogue
from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.spawner.options.offer import Offer
from jupyter_gpu_lab.spawner.options.schema import parse_limits, parse_profiles
from jupyter_gpu_lab.spawner.settings import ignored_settings
from jupyter_gpu_lab.spawner.slurm.client import Slurm, find_user
from jupyter_gpu_lab.spawner.slurm.queue import Queue

SITE = "gpulab_site"  # its key in the settings that the hub's users share


class Site:
    def __init__(self, spawner: Any) -> None:
        self._log = log = spawner.log
        self.slurm = Slurm(spawner.slurm_timeout, spawner.exec_prefix, log)
        # Two hubs can share a cluster, but not the address at which its nodes reach them.
        hub = hashlib.sha256((spawner.hub_connect_url or spawner.hub.api_url).encode())
        self.queue = Queue(self.slurm, hub.hexdigest()[:12], log)
        folder = spawner.course_folder
        self._catalogue = Catalogue(Path(folder).expanduser().absolute()) if folder else None
        self._logged: object = None
        for name in ignored_settings(spawner.config):
            log.warning("GpuLabSpawner ignores batchspawner's %s. Use profiles instead.", name)

    async def courses(self) -> dict[str, Course | OptionError]:
        courses = await asyncio.to_thread(self._catalogue.read) if self._catalogue else {}
        if courses is not self._logged:
            self._logged = courses
            for fault in (each for each in courses.values() if isinstance(each, OptionError)):
                self._log.error("A course is left out: %s", fault)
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
    settings = spawner.user.settings
    return settings.get(SITE) or settings.setdefault(SITE, Site(spawner))


def _identify(name: str) -> tuple[pwd.struct_passwd, set[str]]:
    entry, groups = find_user(name), set()
    for number in os.getgrouplist(name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(number).gr_name)
    return entry, groups
