"""The errors users see. Each says what happened and what to do, in a line or two."""

from collections.abc import Iterable, Sequence


class GpulabError(Exception):
    """Base of every error this package raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of our frames, which would only bury the message.
        return [f"{type(self).__name__}: {self}"]


class OptionError(GpulabError, ValueError):
    """An option or a setting is wrong, or asks for what the cluster does not have."""


class SchedulerError(GpulabError):
    """The scheduler refused a request or could not be reached."""


class TransferError(GpulabError):
    """A value cannot travel between the notebook and a job."""


class ConflictError(GpulabError):
    """A pull would overwrite something that changed after the submit."""

    names: Sequence[str] = ()  # of those variables


class StoreError(GpulabError):
    """A job's files are damaged, too new, or cannot be written."""


class JobNotFoundError(GpulabError, LookupError):
    """No stored job has this id."""


class JobError(GpulabError):
    """A job has no result to give: it is still going, or it did not complete."""


class Pruned(BaseException):
    """Ends a search's hopeless trial. Not an Exception, so that the user's handlers let it by."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choice, with a leading space, or nothing."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""
