"""What `model.json` holds beside the fields of a `store.models.ModelInfo`."""

from typing import NotRequired, TypedDict

from ...state.records import StoredGraph


class Patch(TypedDict):
    """An entry that the job had in a library's table, or an attribute that it had set."""

    label: str  # the code that made it
    module: str  # with `steps` and `part`, a `state.setup.effects.Target`
    steps: list[str | int]
    part: str
    digest: str


class Contents(TypedDict):
    graph: StoredGraph  # the variable, and the globals and module variables that its code uses
    python: list[int] | None  # major and minor, if the graph holds compiled code
    snapshot: str | None  # the source of the user's own modules
    imports: list[str]  # submodules that its code uses without importing them
    digests: dict[str, str | None]  # of the graph's other values, by key
    packages: dict[str, str]  # the versions that it was kept with
    patches: NotRequired[list[Patch]]
