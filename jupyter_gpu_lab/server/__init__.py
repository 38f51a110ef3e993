"""The Jupyter server extension. docs/server.md describes its routes."""

import os
from concurrent.futures import ThreadPoolExecutor

from jupyter_server.extension.application import ExtensionApp

from ..jobs.reports.session import SessionGpus
from ..state.settings import hash_seed
from ..tensorboard_proxy.handler import BoardHandler
from ..tensorboard_proxy.process import Board
from . import accounting, activity, desktop, files, handlers, images, notebooks, runs, templates
from .exporting import expand_cards_in_exports
from .notifier import Notifier


class GpuLabExtension(ExtensionApp):
    name = "jupyter_gpu_lab"

    def initialize_handlers(self) -> None:
        assert self.serverapp
        os.environ["GPULAB_BASE_URL"] = self.serverapp.base_url  # for the kernels' %board
        # Jobs can hash text as a kernel does only if that starts with a seed that they can be told.
        os.environ.setdefault(hash_seed.SEED, hash_seed.new_seed())
        expand_cards_in_exports(self.serverapp.config)
        self._board = Board()
        # Our own threads, so that a slow scheduler or file system holds up nothing else.
        self._pool = ThreadPoolExecutor(8, "gpulab")
        shared = {"pool": self._pool, "session": SessionGpus()}
        # The first match wins, so routes under a job's id come before those in `handlers`.
        modules = (desktop, files, notebooks, handlers, runs, templates, accounting, images)
        routes = [route for module in modules for route in module.ROUTES]
        self.handlers += [(f"/gpulab/api/{path}", kind, shared) for path, kind in routes]
        self.handlers.append((r"/gpulab/tensorboard(/.*)?", BoardHandler, {"board": self._board}))
        self.handlers.append(("/gpulab/desktop/(.+)", desktop.DesktopSocket, {"pool": self._pool}))
        activity.track_input(self.serverapp.web_app)
        self._notifier = Notifier(self.log)
        self._notifier.start()

    async def stop_extension(self) -> None:
        self._notifier.stop()
        await self._board.stop()
        self._pool.shutdown(wait=False, cancel_futures=True)
