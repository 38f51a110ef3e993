"""Keeps a live worker's settings, random generators and own modules in step with the notebook's."""

import importlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ....errors import TransferError
from ....state.analysis.user_modules import Snapshot, SnapshotFinder
from ....state.importing import after_import
from ....state.live.settings import SEEDS, differences
from ....state.settings import seed_calls, seeding, transfer
from ....state.settings.transfer import GENERATORS, GROUPS, Encoded
from ...run import Run
from ...transfer import library_patches
from ...transfer.loading import choose_path


class Settings:
    """A setting is written only when the notebook has changed it, so a live cell's own stays."""

    def __init__(self, run: Run) -> None:
        self._spec, self._rank = run.folder.spec, run.rank
        self._received: Encoded = {}  # a kernel that has restarted sends them all again
        self._waiting: Encoded = {}  # for their libraries to be imported
        self._is_seeded_here = False
        self._undrawn: dict[str, dict[str, bytes]] = {}  # the generators' states, as they came
        self._agreed: Encoded = {}  # as they stood here when they last came or went
        for name, group in GROUPS.items():
            after_import(group.module, partial(self._note_imported, name))

    def _note_imported(self, name: str, module: object) -> None:
        self._agreed |= transfer.read_all([name])

    def note_cell(self, source: str) -> None:
        self._is_seeded_here |= bool(SEEDS.search(source))

    def prepare(self, sent: Encoded) -> None:
        """Set what loading depends on."""
        process = self._news("process", sent)
        process.pop("cwd", None)  # which comes with each cell
        if "path" in process:
            path = choose_path(self._spec, pickle.loads(process["path"]))
            process["path"] = pickle.dumps(list(dict.fromkeys(path)))
        transfer.write("process", process)
        transfer.write(seed_calls.GROUP, self._news(seed_calls.GROUP, sent))

    def enter(self, sent: Encoded, is_seeded_anew: bool) -> None:
        """A mere draw in the notebook must not undo a live cell's seeds, which may go by rank."""
        self._is_seeded_here &= not is_seeded_anew
        for name in GROUPS:
            values = self._news(name, sent)
            if name in GENERATORS:
                values = {} if self._is_seeded_here else sent.get(name, {})
            if values and name in self._waiting:
                self._waiting[name] |= values
            elif values:
                self._waiting[name] = dict(values)
                after_import(GROUPS[name].module, partial(self._write, name))

    def _news(self, name: str, sent: Encoded) -> dict[str, bytes]:
        received = self._received.setdefault(name, {})
        news = {key: data for key, data in sent.get(name, {}).items() if received.get(key) != data}
        received |= news
        return news

    def _write(self, name: str, module: object) -> None:
        transfer.write(name, values := self._waiting.pop(name))
        now = transfer.read_all([name]).get(name, {})
        self._agreed.setdefault(name, {}).update({key: now[key] for key in values if key in now})
        if name in GENERATORS:
            if self._rank and not seeding.is_seeded(name):
                seeding.restart(name, f"rank {self._rank}")
            if not self._rank:
                self._undrawn |= transfer.read_all([name])

    @contextmanager
    def kept_here(self) -> Iterator[None]:
        """What the block sets, such as this node's default device, is not for the notebook."""
        before = transfer.read_all()
        yield
        for name, values in differences(transfer.read_all(), before).items():
            self._agreed.setdefault(name, {}).update(values)

    def take_changes(self, without: list[str]) -> Encoded:
        """What live cells have set, for the notebook. Those of the process describe this one."""
        now = transfer.read_all(name for name in GROUPS if name not in (*without, "process"))
        changes = differences(now, self._agreed)
        for name, values in changes.items():
            self._agreed[name] = now[name]
            self._received.setdefault(name, {}).update(values)
            if name in GENERATORS and not self._rank:
                self._undrawn[name] = now[name]
        return changes

    def has_drawn(self) -> list[str]:
        """The generators that have just left the state in which the notebook's may still be."""
        now = transfer.read_all(list(self._undrawn))
        drawn = [name for name, state in self._undrawn.items() if now.get(name) != state]
        for name in drawn:
            del self._undrawn[name]
        return drawn


class OwnModules:
    """An edited module is loaded again as `%autoreload` does, so its instances get the new code."""

    def __init__(self, run: Run) -> None:
        self._finder = SnapshotFinder({})
        self._finder.install()
        self._earlier: dict[Any, Any] = {}  # weak references to the reloaded definitions
        library_patches.install(self._finder, run.folder.spec.resources.ranks > 1)

    def note_cell(self, source: str) -> None:
        self._finder.cell = source

    def update(self, snapshot: Snapshot) -> list[str]:
        """Returns the names of those that were loaded again."""
        known, self._finder.cell = self._finder.snapshot, ""
        edited = [
            name
            for name, entry in snapshot.items()
            if name in sys.modules and known.get(name, entry) != entry
        ]
        before = {name: known[name] for name in edited}
        known.update(snapshot)
        for name in sorted(edited, reverse=True):  # a package after its modules
            try:
                self._reload(name)
            except Exception as error:
                known.update(before)  # so that the next send tries again
                raise TransferError(
                    f"{snapshot[name][0]} has changed, and the live workers cannot load it again "
                    f"({type(error).__name__}: {error}). Mend it, or use `%alloc restart`."
                ) from None
        return edited

    def _reload(self, name: str) -> None:
        from IPython.extensions.autoreload import superreload

        superreload(sys.modules[name], importlib.reload, self._earlier)
