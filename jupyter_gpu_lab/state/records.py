"""What this package stores in a job folder. These are JSON: a key keeps its name for good.

A value in a graph has a key: a variable's name, `module:a.b` for a module's attribute, or one of
the names in angle brackets below. A string that stands for data is a blob's digest.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, cast

from ..store.records import Spec
from ..store.snapshots import Moment

CALL = "<call>"  # an input: the function and arguments of submit()
SWEEP = "<sweep>"  # an input: each task's parameters
PARENT = "<parent>"  # an input: the objects that the job before it was given
SETUP = "<set-up>"  # an input or a result: what the code had done to libraries
LAST = "<last>"  # a result: the last expression, or the return value
ERROR = "<error>"  # a result: what the code raised
PATCHES = "<patches>"  # a result: the changes to the inputs
AS_SENT = "<sent> "  # before a key, in a `RankRecord`: the object that it named before the cell


def is_variable(key: str) -> bool:
    """Whether the key is the notebook's variable or a module's, and not one of those above."""
    return not key.startswith("<")


def is_in_module(key: str) -> bool:
    return ":" in key


class StoredMemory(TypedDict):
    table: str  # each region's size and digest. A large region is the blob of that digest
    pack: str  # the small regions, one after another
    places: NotRequired[str]  # each array's region and offset
    skipped: NotRequired[list[int]]  # never stored: positions in the table that a reader leaves out


class StoredGraph(TypedDict):
    keys: list[str]
    stream: list[str]  # the pickles, one for each key
    memory: StoredMemory | None


class Inputs(TypedDict):
    """What a cell or a function starts from. A script's has `snapshot` alone."""

    graph: StoredGraph
    size: int
    python: list[int]  # major and minor
    surroundings: str  # global settings and random generators
    snapshot: str | None  # the source of the user's own modules
    modules: list[str]  # their names
    imports: list[str]  # submodules to import before the cell runs
    import_statements: list[str]  # the modules that the code itself imports
    extensions: list[str]  # IPython's
    exact: bool  # the code can tell whether an array owns its memory
    placeholders: list[str]  # names that the cell only deletes, whose values need not travel
    certain: list[str]  # names that it assigns on every path
    deleted: list[str]
    words: list[str]  # every name and attribute in the code
    not_sent: dict[str, str | None]  # the notebook's other names, with why if one could not go
    origin: NotRequired[str]  # the job that they were captured for, which a rerun keeps
    over_ssh: NotRequired[bool]  # so the kernel's packages are not the job's
    everywhere: NotRequired[list[str]]  # the source of each such cell, for people to read
    hardware: NotRequired[dict[str, Any]]  # a `hardware.plan.Plan`
    cell: NotRequired[Sequence[int] | None]  # an `analysis.cell_numbers.Place`, if it was found
    everywhere_cells: NotRequired[list[Sequence[int] | None]]  # the same, for each of `everywhere`
    cell_files: NotRequired[dict[str, int]]  # the cell's number, by a function's file name
    preloads: NotRequired[dict[str, list[str]]]  # a warm process's `modules`, and their `path`


class ShardRecord(TypedDict):
    """One rank's part of a value, or an object that it could not make whole."""

    signature: str  # with `slot` and `slots`, a `libraries.ranks.Share`
    slot: int | None
    slots: int
    ways: dict[str, int]  # a digest of the way from each holder, and how many parts that holds
    holders: list[str]  # keys
    is_in_an_input: bool
    fault: str  # why it cannot come back, or empty


class Held(TypedDict):
    """The numbers of the changed objects and regions that a value holds."""

    objects: list[int]
    regions: list[int]


class RankRecord(TypedDict):
    """What a reader needs in order to set one rank's result beside the others'."""

    count: int  # of ranks
    ending: str  # empty if the cell completed, and else where it raised
    parts: StoredGraph | None  # keyed by their places in `shards`
    size: int  # of those
    shards: list[ShardRecord]
    held: dict[str, Held]  # by key
    digests: dict[str, str]  # of the variables that it changed
    generators: dict[str, str]  # digests of the global ones, by group
    left_out: NotRequired[list[str]]  # blobs that it had no room for, and another may have stored
    failure: NotRequired[str]  # why its variables could not be stored. The result has no more then


class Result(TypedDict):
    """What a job changed. Numbers are those of the inputs' objects and regions."""

    graph: StoredGraph
    size: int
    regions: list[int]  # whose bytes changed
    contents: StoredMemory | None  # their new bytes
    replaced: str  # the numbers of the objects that changed in a way that no patch can repeat
    touched: list[str]  # keys whose object holds a change
    succeeded: list[str]  # keys that still name the same object, which is one of the replaced
    deleted: list[str]
    lost: dict[str, str]  # what could not be stored, and why
    imports: list[str]
    extensions: list[str]
    surroundings: str  # a `settings.transfer.Changes`
    scalars: dict[str, bool | int | float | str]  # for a sweep's table
    fields: NotRequired[dict[str, Any]]  # the scalars inside dicts and records, by dotted name
    given: NotRequired[dict[str, Any]]  # the same for inputs that the submit could not know
    packages: NotRequired[str]  # those of its image or SSH host, with their versions
    moment: NotRequired[Moment]  # if the cell was stopped, or has yet to end
    is_alone: NotRequired[bool]  # of a peek: it refers to none of the inputs
    rank: NotRequired[RankRecord]  # in a job with ranks


def inputs_of(spec: Spec) -> Inputs:
    """Empty for a job that has none, such as a command."""
    return cast(Inputs, spec.inputs or {})
