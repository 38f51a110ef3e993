"""The JSON bodies that the routes take."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator

from ..errors import OptionError
from ..jobs.options.parser import parse_words
from ..jobs.options.request import Options
from ..jobs.options.tokenizer import split_line
from ..jobs.reports.watching import View
from ..validation import Model, expecting
from .base import checked_id

MAX_JOBS, MAX_VIEWS = 1000, 20

_AsText = Annotated[str, PlainValidator(lambda value: str(value))]
JobId = Annotated[str, PlainValidator(lambda value: checked_id(str(value)))]
_Number = Annotated[int, Field(ge=0, lt=2**53), expecting("a whole number of 0 or more")]


class Body(Model):
    # A page that stays open over an upgrade or a downgrade may send keys that we do not know.
    model_config = ConfigDict(extra="ignore")


class _ViewRequest(Body):
    id: JobId
    task: _Number | None = None
    rank: _Number | None = None
    attempt: _Number | None = None
    offset: _Number | None = None
    row: _Number | None = None
    sort: str | None = None
    descending: bool | None = None


class StatusRequest(Body):
    """For `POST status`. `after` is the `newest` of an earlier answer."""

    jobs: Annotated[list[JobId], Field(max_length=MAX_JOBS)] = []
    views: Annotated[list[_ViewRequest], Field(max_length=MAX_VIEWS)] = []
    after: str | None = None

    def wanted_views(self) -> list[View]:
        """With the default for each number that is null or left out."""
        return [
            View(**{key: value for key, value in view if value is not None}) for view in self.views
        ]


class RerunRequest(Body):
    """For `POST jobs/ID/rerun`. `options` is a line of resource options."""

    options: str = ""

    def changes(self) -> Options:
        options = parse_words(split_line(self.options))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
        return options


class NotebookForm(Body):
    """For `POST notebooks`. `values` are parameters, as they would follow `--set`."""

    path: str
    values: dict[str, _AsText] = {}
    options: _AsText = ""


class TemplateForm(Body):
    """For `POST templates/NAME`."""

    values: dict[str, Any] = {}
    options: _AsText = ""
    folder: _AsText = ""
