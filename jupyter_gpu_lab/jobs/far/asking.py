"""What the other side asks of this host's settings and scheduler. Each is told the backend."""

import shlex
import sys
from dataclasses import asdict
from typing import Any

from ...config import load_settings
from ...resources import Resources
from ...schedulers.base import Backend
from ...schedulers.choice import backend_named, choose_backend, scheduler_for
from ...schedulers.extra_options import defaults_in_environment
from ...store.records import Site, Spec

_OF_THE_SITE = ("profiles", "whole_nodes", "srun_options", "rendezvous_host")


def _backend(name: str) -> Backend:
    return backend_named(choose_backend(name), load_settings())


def facts(backend: str) -> dict[str, Any]:
    settings = load_settings()
    described = {name: getattr(settings, name) for name in _OF_THE_SITE}
    if choose_backend(backend) == "local":
        described |= {"whole_nodes": {}, "srun_options": "", "rendezvous_host": ""}
    words = reversed(defaults_in_environment().values())
    defaults = [settings.defaults, *map(shlex.quote, words)]
    return {"settings": described, "defaults": defaults, "path": sys.path}


def software(kind: str, image: str | None, requirements: list[str]) -> dict[str, str]:
    """Fetches the image and installs the packages, unless they are here already."""
    from ...containers import images, packages, probe, runtime

    settings = load_settings()
    home, found = settings.home_path, {}
    path = images.Images(settings).resolve(image) if image else None
    if path:
        folder = runtime.runtime_folder(home, for_notebook=kind == "notebook")
        probe.probe(path, folder, home)
        found = {"image": str(path), "runtime": str(folder)}
    if requirements:
        found["packages"] = str(packages.packages_folder(requirements, path, home, print))
    return found


def check(backend: str, resources: dict[str, Any], site: dict[str, Any]) -> list[Any]:
    asked = Resources(**resources)
    remarks = _backend(backend).check(asked, Site(**site))
    return [asdict(asked), remarks]


def directives(backend: str, stored: dict[str, Any]) -> list[str]:
    fields = {name: value for name, value in stored.items() if name != "format"}
    fields["resources"] = Resources(**stored["resources"])
    fields["site"] = Site(**stored.get("site", {}))
    fields["backend"] = choose_backend(backend)
    spec = Spec(**fields)
    return scheduler_for(spec, load_settings()).directives(spec)


def cluster_for(backend: str, resources: dict[str, Any]) -> str | None:
    return _backend(backend).cluster_for(Resources(**resources))


def overview(backend: str, usual: dict[str, Any]) -> list[Any]:
    return _backend(backend).overview(Resources(**usual))


def open_partitions(backend: str, usual: dict[str, Any]) -> list[Any]:
    return _backend(backend).open_partitions(Resources(**usual))
