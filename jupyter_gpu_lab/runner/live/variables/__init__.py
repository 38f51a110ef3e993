"""One live worker's variables. `jobs.live.variables` is the other side, and asks the questions."""

import marshal
import sys
from base64 import b64encode
from typing import Any

from ....errors import JobError
from ....state.live.table import Numbers
from ....state.live.walking import globals_reached
from ...hints import hint_for
from ...run import Run
from .holdings import Holdings
from .receiving import Receiver
from .returning import Returner

Message = dict[str, Any]


class Variables:
    def __init__(self, run: Run) -> None:
        self._holdings = holdings = Holdings(run)
        self._receiver, self._returner = Receiver(run, holdings), Returner(run, holdings)
        self._answers = {
            "meet": self._meet,
            "compare": self._compare,
            "receive": self._receiver.receive,
            "collect": self._returner.collect,
            "settings": self._settings,
            "settle": self._returner.settle,
        }

    def before_cell(self, sent: Message) -> None:
        self._catch_up(sent)
        self._receiver.before_cell(sent["source"])
        self._holdings.before_cell(sent["source"], sent["certain"], sent["imports"])

    def after_cell(self, error: BaseException | None) -> Message:
        inputs: Any = {"not_sent": self._receiver.left_out}
        if error is not None and (hint := hint_for(error, inputs)):
            print(hint, file=sys.stderr)
        reply = self._holdings.after_cell(completed=error is None)
        return reply | {"has_drawn": self._receiver.settings.has_drawn()}

    def answer(self, question: Message) -> Message:
        if question["ask"] != "meet":
            self._catch_up(question)
        return self._answers[question["ask"]](question)

    def store(self) -> None:
        self._returner.store()

    def _catch_up(self, message: Message) -> None:
        """Every message says what has become of the kernel's table."""
        holdings = self._holdings
        if message["kernel"] != holdings.kernel:
            raise JobError("Another kernel has taken over these live workers. Restart this one.")
        holdings.forget(Numbers.from_json(message["forget"]))
        holdings.in_kernel = message.get("shared", holdings.in_kernel)

    def _meet(self, question: Message) -> Message:
        """A kernel that has none of our objects. What an earlier one pulled may be gone with it."""
        holdings = self._holdings
        holdings.start_with(question["kernel"])
        names = holdings.keys()
        return {
            "names": names,
            "modules": holdings.modules_among(names),
            "origins": holdings.origins,
            "ends": holdings.table.ends,
            "globals": sorted(globals_reached(names, holdings.namespace)),
        }

    def _settings(self, question: Message) -> Message:
        changes = self._receiver.settings.take_changes(question["without"])
        return {"changes": b64encode(marshal.dumps(changes)).decode()}

    def _compare(self, question: Message) -> Message:
        """Which of these keys and numbers have changed here, and which of those a cell may use."""
        holdings = self._holdings
        changes = holdings.changes(
            question["keys"], Numbers.from_json(question["numbers"]), question["digests"]
        )
        used: set[str] = set()
        if changes.keys - set(reads := question.get("reads", changes.keys)):
            used = globals_reached(reads, holdings.namespace)
        return {
            "keys": sorted(changes.keys),
            "numbers": changes.numbers.to_json(),
            "replaced": sorted(changes.replaced),
            "used": sorted(used & changes.keys),
        }
