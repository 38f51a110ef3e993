"""In a job: decides which of the objects that the cells made go back to the notebook.

The notebook has its own of each. One that the job has left alone does not go back, and a result
that holds it gets the notebook's. One that it has changed goes back as a new object, around the
notebook's own handles. A change to a handle cannot go back, and is named.
"""

from collections.abc import Collection

from .. import references
from ..analysis import variables
from ..diff.digests import WholeDigests
from ..diff.tracker import Tracker
from . import snapshot
from .made import Changed, all_nodes, numbers_of
from .parts import Kind
from .replay import NOT_YET, Replay


def exclude_from_results(replay: Replay, tracker: Tracker) -> None:
    """Call it once the cells have run: what they bound is not the job's doing."""
    others = {key: value for key, value in tracker.before.items() if value is not NOT_YET}
    tracker.before = others | replay.bound()


def prepare(replay: Replay, tracker: Tracker, only: Collection[str] | None) -> dict[str, str]:
    """Call it just before `collect`. Returns what cannot go back, and why. `only` is -o."""
    namespace, nodes = replay.namespace, all_nodes(replay.made)
    changed = Changed.find(replay.made, namespace, in_job=True)
    replay.edits.take_back(changed.to_send)
    references.numbers.update(numbers_of(_labels_for_the_notebook(replay)))
    for address in changed.to_send:
        references.numbers.pop(address, None)
    tracker.baseline.assume_replaced([nodes[a].value for a in changed.to_send & replay.referred])
    lost = {}
    for key, value in replay.bound().items():
        if variables.lookup(namespace, key) is value and (only is None or key in only):
            if id(value) in changed.to_send:
                tracker.inherited.add(key)
            if id(value) in changed.stuck:
                lost[references.KEPT + variables.display_name(key)] = changed.stuck[id(value)]
    return lost


def _labels_for_the_notebook(replay: Replay) -> dict[int, str]:
    """By id, the objects for which the notebook's own will do.

    Plain data may have come out otherwise here, as a list of the node's GPUs does. A result that
    holds such data means this rank's.
    """
    found = {}
    with references.suspended():
        digests = WholeDigests(replay.namespace)
        for cell, made in zip(replay.cells, replay.made, strict=True):
            alike = [
                made.names[name]
                for name, digest in cell.digests.items()
                if digest and name in made.names and digests.of(made.names[name]) == digest
            ]
            shared, known = snapshot.under(made.nodes, alike), set(cell.labels)
            for address, label in made.labels().items():
                is_own = _has_no_copy(made.nodes[address]) or address in replay.referred
                if label in known and (is_own or address in shared):
                    found[address] = label
    return found


def _has_no_copy(node: snapshot.Node) -> bool:
    """A handle, or a function or a class that has a name."""
    is_definition = callable(node.value) and getattr(node.value, "__qualname__", "") == node.path
    return node.kind is Kind.HANDLE or is_definition
