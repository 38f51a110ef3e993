"""`gpulab gpus` and `gpulab cluster`."""

import json
from argparse import Namespace
from typing import Any

from ..config import load_settings
from ..jobs.reports.advice import metrics
from ..jobs.reports.cluster import overview
from ..jobs.reports.session import SessionGpus
from ..jobs.stored import find_job
from ..views.gpus import cluster_bundle, gpu_bundle


def add_commands(commands: Any) -> None:
    gpus = commands.add_parser("gpus", help="show a job's GPUs, or this machine's")
    gpus.add_argument("job", metavar="ID", nargs="?")
    cluster = commands.add_parser("cluster", help="show what is free, and the queue")
    cluster.add_argument("--ssh", metavar="HOST", help="on a host that is connected")
    for parser, run in ((gpus, _gpus), (cluster, _cluster)):
        parser.add_argument("--json", action="store_true")
        parser.set_defaults(run=run)


def _gpus(arguments: Namespace) -> None:
    view = (
        metrics(find_job(arguments.job), arguments.json)
        if arguments.job
        else SessionGpus().read(False)
    )
    print(json.dumps(view) if arguments.json else gpu_bundle(view)["text/plain"])


def _cluster(arguments: Namespace) -> None:
    view = overview(load_settings(), arguments.ssh)
    print(json.dumps(view, indent=1) if arguments.json else cluster_bundle(view)["text/plain"])
