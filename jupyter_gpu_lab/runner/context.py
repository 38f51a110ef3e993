"""What the leader and the supervisors of one attempt all work with."""

from typing import NamedTuple

from ..schedulers.node import JobEnvironment
from ..store.folder import Attempt, JobFolder, Task
from ..store.records import Spec


class Context(NamedTuple):
    folder: JobFolder
    task: Task
    attempt: Attempt
    scheduler: JobEnvironment

    @property
    def spec(self) -> Spec:
        return self.folder.spec

    def is_cancelled(self) -> bool:
        return self.folder.cancel_requested(self.task.index)
