"""The first step of a submit: what the options come to, with the settings and on this cluster."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...config import GpuLab, load_settings
from ...errors import OptionError
from ...resources import Resources
from ...schedulers.choice import backend_named, choose_backend
from ...store.home import Home
from ...store.records import Site
from .. import notebook
from ..job import job_named
from ..options.defaults import host_for, with_settings
from ..options.request import Options
from ..options.site import add_gpus_of_node, site_for
from ..options.sweeps import sweep_points
from ..stored import StoredJob
from .work import Work

if TYPE_CHECKING:  # most jobs have no need of it
    from ..options.searches import SearchPlan


@dataclass(frozen=True)
class Resolved:
    settings: GpuLab
    options: Options  # with the profile's, the template's and the defaults filled in
    backend: str
    resources: Resources
    site: Site
    asks_for_gpus: bool  # rather than getting them with a whole node
    points: list[dict[str, Any]] | None  # each task's parameters, in a sweep
    parent: StoredJob | None  # --after
    is_dry_run: bool
    remarks: list[str]
    search: "SearchPlan | None" = None  # whose stand-ins `points` then are

    @property
    def home(self) -> Home:
        return Home(self.settings.home_path)


def _options_and_place(work: Work) -> tuple[Options, GpuLab, str | None]:
    """The options with the defaults, the settings, and the backend if it is another machine."""
    settings, template = load_settings(), work.recipe.defaults if work.recipe else None
    host = None if os.environ.get("GPULAB_IN_PLACE") else host_for(work.options, settings, template)
    if host:
        from ..options.hosts import on_host

        return on_host(host, work.options, template, settings)
    return with_settings(work.options, settings, template), settings, None


def resolve_options(work: Work) -> Resolved:
    """Refuses options that contradict each other, or that the backend can never meet."""
    if work.options.live:
        raise OptionError("--live goes only on a %%submit line, with a cell under it.")
    options, settings, backend = _options_and_place(work)
    if (options.template or options.set) and not work.recipe:
        raise OptionError(
            "--set needs --template, which goes on a %submit, %%submit or gpulab submit line."
        )
    if os.environ.get("GPULAB_IN_PLACE"):
        from .notebooks.in_place import placed

        options = placed(work, options)
    backend = backend or choose_backend(options.backend or settings.backend)
    resources = options.resources()
    site = site_for(resources, settings, backend)
    asks_for_gpus = bool(resources.gpus or resources.shards)
    if site.whole_nodes:
        add_gpus_of_node(resources, settings, work.kind == "allocation")
    if work.kind == "allocation" and not options.names_ranks:
        resources.ranks_per_node = max(resources.gpus_per_node, 1)  # a CPU for each GPU
    remarks = options.remarks() + backend_named(backend, settings).check(resources, site)
    points = sweep_points(options.sweep, notebook.namespace()) if options.sweep else None
    search = None
    if options.search or options.trials or options.minimize or options.maximize:
        from ..options.searches import plan_search

        search = plan_search(options, notebook.namespace())
        points, remarks = search.points, remarks + search.remarks
    if options.max_parallel and not points:
        raise OptionError("--max-parallel limits a sweep: add --sweep, or leave it out.")
    return Resolved(
        settings=settings,
        options=options,
        backend=backend,
        resources=resources,
        site=site,
        asks_for_gpus=asks_for_gpus,
        points=points,
        parent=None if options.after is None else job_named(options.after),
        # submit() has to return a job, even if a profile or the defaults hold --dry-run.
        is_dry_run=options.dry_run and work.kind != "function",
        remarks=remarks,
        search=search,
    )
