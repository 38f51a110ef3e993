"""An IPython shell whose outputs go to the supervisor as nbformat outputs."""

import builtins
import getpass
import sys
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import xxhash
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import StdinNotImplementedError
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from traitlets.config import Config

from .. import checkpoint
from ..debug import suppress
from ..state.analysis.cell_numbers import Place
from .channel import Channel


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        """Of IPython's form, but its own hash would load OpenSSL."""
        digest = xxhash.xxh3_64_hexdigest(raw_code.encode(errors="surrogatepass"))
        return f"<ipython-input-{number}-{digest[:12]}>"


class _Publisher(DisplayPublisher):
    def publish(
        self, data: dict, metadata: dict | None = None, *_: Any, update: bool = False, **more: Any
    ) -> None:
        output = {
            "data": data,
            "metadata": metadata or {},
            "transient": more.get("transient") or {},
        }
        self.shell.emit("update_display_data" if update else "display_data", **output)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.emit("clear_output", wait=wait)


class _LastValue(DisplayHook):
    def quiet(self) -> bool:
        return self.semicolon_at_end_of_expression(self.shell.python_source)

    def write_output_prompt(self) -> None: ...
    def log_output(self, format_dict: dict) -> None: ...

    def finish_displayhook(self) -> None:
        self._is_active = False

    def update_user_ns(self, result: Any) -> None:
        self.shell.last_value = result

    def write_format_data(self, format_dict: dict, md_dict: dict | None = None) -> None:
        self.shell.emit("execute_result", data=format_dict, metadata=md_dict or {})


class ZMQInteractiveShell(InteractiveShell):
    """Libraries look for this class name, and for `kernel`, to choose their notebook output."""

    kernel = SimpleNamespace()
    channel: Channel
    python_source = ""
    last_value: Any = None
    last_traceback: list[str] | None = None
    extensions: list[str] = []  # the notebook's: loaded only if the cell needs one
    _lines_above = 0

    def emit(self, output_type: str, **fields: Any) -> None:
        self.channel.send(output={"output_type": output_type} | fields)

    def run_cell_at(self, place: Place, source: str, silent: bool = False) -> ExecutionResult:
        """Run a notebook's cell under the number, and with the line numbers, that it has there."""
        self.execution_count = place.number
        self._lines_above = place.lines_above
        return self.run_cell(source, silent=silent)

    def transform_cell(self, raw_cell: str) -> str:
        """Blank lines are added here, since the transformation drops those at the top."""
        above, self._lines_above = self._lines_above, 0  # a magic may transform its own body next
        return "\n" * above + super().transform_cell(raw_cell)

    def init_virtualenv(self) -> None: ...
    def enable_gui(self, gui: str | None = None) -> None: ...

    def init_completer(self) -> None: ...

    @cached_property
    def Completer(self) -> Any:
        """Made on first use. A job has no keyboard, and making it is a third of a shell's start."""
        super().init_completer()
        return vars(self)["Completer"]

    def init_profile_dir(self, profile_dir: Any) -> None: ...

    @cached_property
    def profile_dir(self) -> Any:
        """Made on first use, as by `%store`. Most cells need none of its folders."""
        from IPython.core.profiledir import ProfileDir

        return ProfileDir.create_profile_dir_by_name(self.ipython_dir, "default")

    def ask_exit(self) -> None:
        raise SystemExit

    def showtraceback(self, *arguments: Any, **options: Any) -> None:
        if not isinstance(sys.exc_info()[1], checkpoint._Requeue):
            super().showtraceback(*arguments, **options)

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        self.last_traceback = stb
        self.emit("error", ename=etype.__name__, evalue=str(evalue), traceback=stb)

    def show_usage_error(self, exc: BaseException) -> None:
        self._showtraceback(type(exc), exc, [f"UsageError: {exc}"])

    def _find_with_lazy_load(self, type_: str, magic_name: str) -> Any:
        """IPython's search for a magic. Load the notebook's extensions until one has it."""
        found = super()._find_with_lazy_load(type_, magic_name)
        while found is None and self.extensions:
            with suppress(Exception):  # such as one that needs a real kernel
                self.extension_manager.load_extension(self.extensions.pop())
            found = super()._find_with_lazy_load(type_, magic_name)
        return found


def _no_input(*_: object, **__: object) -> str:
    raise StdinNotImplementedError(
        "input() cannot be used in a job, which has no keyboard. Ask in an earlier cell instead."
    )


def _page(shell: ZMQInteractiveShell, data: Any, **_: object) -> None:
    bundle = data if isinstance(data, dict) else {"text/plain": data}
    shell.emit("display_data", data=bundle, metadata={"gpulab": {"pager": True}})


def start_shell(channel: Channel, scratch: str) -> ZMQInteractiveShell:
    config = Config()
    config.HistoryManager.enabled = False
    config.HistoryManager.hist_file = ":memory:"
    ZMQInteractiveShell.channel = channel
    shell = ZMQInteractiveShell.instance(
        config=config,
        ipython_dir=scratch,
        compiler_class=_Compiler,
        displayhook_class=_LastValue,
        display_pub_class=_Publisher,
    )
    shell.last_execution_result = ExecutionResult(None)  # %xdel expects an earlier cell
    shell.set_hook("show_in_pager", _page, 99)
    builtins.input = getpass.getpass = _no_input
    return shell
