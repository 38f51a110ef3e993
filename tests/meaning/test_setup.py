"""What cells do to libraries reaches a job, and what a job does to them comes back.

The libraries here are small ones of our own, so that each test can have a new kernel. Real ones are
tried in cases/isolated/setup.txt and cases/long/setup.txt.
"""

import pytest

pytestmark = pytest.mark.slow

KIT = """
import contextvars, functools, itertools, threading

OPTIONS = {"width": 1, "nested": {"depth": 1}}
MODELS, HOOKS, CHAIN, TAGS = {"plain": dict}, {}, ["last"], set()
_local, _mode, _numbers = threading.local(), contextvars.ContextVar("mode", default="slow"), itertools.count()
_is_fast, _engine, _hidden = False, None, {}

def set_options(**values): _merge(OPTIONS, values)
def _merge(table, values): table.update(values)
def enable_fast():
    global _is_fast
    _start()
    _is_fast = True
def _start():
    global _engine
    _engine = _engine or (each for each in ())
def use_mode(mode): _mode.set(mode)
def set_policy(policy): _local.policy = policy
def register(name):
    def keep(value):
        MODELS[name] = value
        return value
    return keep
def unregister(name): del MODELS[name]
def add_step(step): CHAIN.insert(0, step); TAGS.add(str(type(step)))
def register_hook(hook):
    HOOKS[number := len(HOOKS) + 100 * next(_numbers) + id(hook) % 97] = hook
    return functools.partial(HOOKS.pop, number)
def run(): return [hook() for hook in HOOKS.values()]
def register_out_of_sight(value): eval("_hidden").update(value=value)
def set_nothing_seen(value): pass
def set_size(frame, size): frame.resize(size)

@functools.singledispatch
def show(value): return "anything"

class Saved:
    "Is rebuilt by its name, as a model's layers are."
    def __reduce__(self): return _rebuild, (type(self).__name__,)
def _rebuild(name): return MODELS[name]()

class Plugin:
    def __init_subclass__(cls): register(cls.__name__)(cls)

class Frame:
    def resize(self, size): self.length = size
"""


@pytest.fixture(scope="module")
def workspace(shared_local):
    shared_local.write("site-packages/kit.py", KIT)
    shared_local.write("site-packages/kit_plugin.py", "import kit\nkit.register('extra')(list)")
    shared_local.write("site-packages/over_kit.py", "import kit\ndef make(n): return kit.MODELS[n]")
    shared_local.add_to_path(shared_local.cwd / "site-packages")
    shared_local.start_quickly()
    return shared_local


@pytest.fixture
def new_kernel(workspace):
    yield workspace.kernel
    while workspace.kernels:
        workspace.kernels.pop().kill()


@pytest.fixture
def kernel(new_kernel):
    kernel = new_kernel()
    kernel.ok("import kit")
    return kernel


def in_job(kernel, expression, before="", options=""):
    """Its value in a job, of which nothing must be said."""
    ran = kernel.ok(f"%%submit --wait {options}\n{before}\nfound = {expression}")
    assert not ran.stderr
    return kernel.value("found")


def test_every_kind_of_table_travels_from_before_the_extension_was_loaded(new_kernel):
    kernel = new_kernel(load=False)
    kernel.ok(
        "import kit as k\nfrom kit import set_options as choose\n"
        "for width in range(5):\n    if width < 4: choose(width=width, nested={'depth': 2})\n"
        "k.enable_fast(); k.use_mode('quick'); k.set_policy('half'); k.add_step('first')\n"
        "@k.register('mine')\nclass Mine: pass\nclass Found(k.Plugin): pass\n"
        "@k.show.register(int)\ndef _(value): return 'a number'\n"
        "k.unregister('plain'); k.MODELS['direct'] = len; del Found, choose"
    )
    kernel.ok("%load_ext jupyter_gpu_lab")
    seen = (
        "k.OPTIONS, k._is_fast, k._mode.get(), k._local.policy, k.CHAIN, sorted(k.TAGS), "
        "sorted(k.MODELS), k.MODELS['mine'] is Mine, k.show(1)"
    )
    assert in_job(kernel, seen) == kernel.value(f"({seen})")
    assert in_job(kernel, "k._engine") is None  # what the library starts for itself stays here


def test_helpers_methods_magics_and_scripts_are_followed(workspace, kernel):
    workspace.write("prepare.py", "import kit\nkit.use_mode('scripted')")
    kernel.ok(
        "class Run:\n    def __init__(self): self.prepare(kit.Frame)\n"
        "    def prepare(self, kind):\n        from kit import set_policy\n"
        "        set_policy('method'); kind.size = lambda self: 3"
    )
    kernel.ok("%%time\nRun()")
    kernel.ok("%run prepare.py\ndel Run")
    seen = "kit._local.policy, kit.Frame().size(), kit._mode.get()"
    assert in_job(kernel, seen) == ("method", 3, "scripted")


def test_a_helper_may_be_older_than_its_library(new_kernel):
    kernel = new_kernel()
    kernel.ok("def prepare():\n    import kit\n    kit.set_options(width=9)")
    assert in_job(kernel, "1") == 1
    kernel.ok("prepare()")
    assert in_job(kernel, "kit.OPTIONS['width']", before="import kit") == 9


def test_calls_by_an_alias_from_a_table_and_by_a_mock_are_found(kernel):
    kernel.ok("import functools\nuse = functools.partial(kit.use_mode, 'aliased')\nuse()")
    assert in_job(kernel, "kit._mode.get()") == "aliased"
    kernel.ok("def fast(): kit.enable_fast()\nsteps = dict(a=fast)\n[f() for f in steps.values()]")
    kernel.ok("from unittest import mock\nmock.patch('kit.run', lambda: 'mocked').start()")
    assert in_job(kernel, "kit._is_fast, kit.run()") == (True, "mocked")


def test_the_users_magics_and_printers_work_in_a_job(kernel):
    kernel.ok(
        "from IPython.core.magic import register_line_magic\n"
        "@register_line_magic\ndef greet(line): print('hello', line)\n"
        "plain = get_ipython().display_formatter.formatters['text/plain']\n"
        "plain.for_type(complex, lambda value, printer, cycle: printer.text('complex'))"
    )
    ran = kernel.ok("%%submit --wait\n%greet you\n1j")
    assert ran.meaning == ([("stdout", "hello you\n"), ("execute_result", "complex")], "")


def test_a_pull_keeps_an_option_set_since_and_empties_stale_caches(kernel):
    kernel.ok("%%submit --as job\nkit.set_options(width=5); kit.show.register(int, hex)")
    kernel.ok("job.wait(); kit.set_options(nested=2); kit.show(1)")
    kernel.ok("job.pull()")
    assert kernel.value("(kit.OPTIONS, kit.show(1))") == ({"width": 5, "nested": 2}, "0x1")


def test_modules_that_set_a_library_up_are_imported_and_their_helpers_followed(workspace, kernel):
    source = "import kit\nkit.set_options(width=7)\nkit.register_hook(lambda: 'own')\n"
    workspace.write("habits.py", source + "def prepare(): kit.enable_fast()")
    kernel.ok("import habits, kit_plugin\nhabits.prepare(); kit.register_hook(lambda: 'cell')")
    seen = "kit.OPTIONS['width'], kit._is_fast, 'extra' in kit.MODELS, kit.run()"
    assert in_job(kernel, seen) == (7, True, True, ["own", "cell"])
    kernel.ok("kit.set_options(width=8)")
    assert in_job(kernel, "kit.OPTIONS['width']", before="import habits") == 8


def test_a_table_that_tracing_misses_is_searched_for(kernel):
    kernel.ok("kit.register_out_of_sight(lambda: 5)")
    assert in_job(kernel, "kit._hidden['value']()") == 5


def test_a_job_imports_no_library_for_set_up_that_it_does_not_use(kernel):
    kernel.ok("import sys, over_kit\nkit.set_options(width=2); kit.register('mine')(lambda: 4)")
    assert in_job(kernel, "'kit' in sys.modules") is False
    assert in_job(kernel, "over_kit.make('mine')()") == 4
    ran = kernel.ok("%%submit --wait\nprint(__import__('k' + 'it').OPTIONS['width'])")
    assert ran.stdout == "2\n" and "kit.register()" in ran.stderr and "%%everywhere" in ran.stderr


def test_what_a_job_sets_up_comes_back_with_a_pull_and_goes_to_the_next(kernel):
    kernel.ok("seen = []; remove = kit.register_hook(lambda: seen.append('old'))")
    kernel.ok("def prepare(): kit.set_options(width=5)\nkit.set_options(other=1)")
    kernel.ok(
        "%%submit --as job\nkit.run(); kit.HOOKS.clear(); prepare()\n"
        "@kit.register('Layer')\nclass Layer(kit.Saved): pass\nlayer = Layer()"
    )
    kernel.ok("job.wait(); kit.set_options(other=2)")
    assert kernel.value("type(job.result()['layer']).__name__") == "Layer"
    seen = "seen, len(kit.HOOKS), sorted(kit.MODELS), kit.OPTIONS['width'], kit.OPTIONS['other']"
    assert kernel.value(f"({seen})") == ([], 1, ["plain"], 1, 2)
    assert not kernel.ok("job.pull()").stderr
    pulled = (["old"], 0, ["Layer", "plain"], 5, 2)
    assert kernel.value(f"({seen})") == pulled
    assert in_job(kernel, f"({seen}), type(layer) is Layer") == (pulled, True)


def test_a_later_job_and_a_new_kernel_get_a_jobs_set_up(kernel, new_kernel):
    kernel.ok("%%submit --as first\nkit.set_options(width=6); kit.register('mine')(lambda: 1)")
    seen = "kit.OPTIONS['width'], kit.MODELS['mine']()"
    assert in_job(kernel, seen, options="--after first") == (6, 1)
    assert kernel.value(f"({seen})") == (6, 1)
    other = new_kernel()
    other.ok(f"%jobs pull {kernel.value('first.id')}\nimport kit")
    assert other.value(f"({seen})") == (6, 1)


def test_a_function_and_every_rank_get_the_set_up(kernel):
    kernel.ok("kit.register('mine')(lambda: 2)\ndef use(): return kit.MODELS['mine']()")
    kernel.ok("job = gpulab.submit(use); job.wait()")
    assert kernel.value("job.result()") == 2
    kernel.ok("%%submit --wait --nproc-per-node 2\nassert use() == 2")


def test_compiled_setters_are_repeated_or_read_and_else_named(kernel):
    kernel.ok("import codecs, socket\ndef wait(seconds): socket.setdefaulttimeout(seconds)")
    kernel.ok("wait(3)")
    assert in_job(kernel, "socket.getdefaulttimeout()") == 3
    kernel.ok("wait(len('four'))\nif False: codecs.register(print)")
    assert in_job(kernel, "socket.getdefaulttimeout()") == 4
    kernel.ok("def finder(names): return names.get\ncodecs.register(finder({}))")
    said = kernel.ok("%%submit --dry-run\nx = 1").said
    assert "codecs.register()" in said and "%%everywhere" in said
    kernel.ok("%%everywhere\ncodecs.register(finder({}))")
    assert in_job(kernel, "1") == 1


def test_what_cannot_travel_is_named_only_to_a_job_that_uses_its_library(kernel):
    kernel.ok("kit.register('stream')(each for each in ()); kit.register('mine')(lambda: 1)")
    kernel.ok("rows = (each for each in ()); kit.register_hook(lambda: next(rows))")
    kernel.ok("frame = kit.Frame(); kit.set_size(frame, 2)")
    kernel.ok("kit.set_nothing_seen(1)\ndef never(): kit.set_nothing_seen(2); kit.set_other(3)")
    assert in_job(kernel, "1") == 1
    ran = kernel.ok("%%submit --wait\nprint(kit.MODELS['mine']())")
    lines = ran.stderr.splitlines()
    assert ran.stdout == "1\n" and len(lines) == 3 and all("%%everywhere" in each for each in lines)
    for words in ("kit.register()", "generator", "'rows'", "kit.set_nothing_seen()"):
        assert words in ran.stderr


def test_what_a_job_sets_up_and_cannot_send_back_is_named(kernel):
    ran = kernel.ok("%%submit --wait\nx = 1; kit.register('stream')(each for each in ());")
    assert "Could not bring back what the job did by kit.register()" in ran.stderr
    assert kernel.value("(x, sorted(kit.MODELS))") == (1, ["plain"])


def test_an_everywhere_cell_is_not_applied_twice_nor_last(kernel):
    kernel.ok("def hook(name): kit.register_hook(lambda: name)\nhook('plain')")
    kernel.ok("%%everywhere\nhook('everywhere'); kit.set_options(width=2); kit.set_nothing_seen(1)")
    kernel.ok("kit.set_options(width=3)")
    seen = "sorted(kit.run()), kit.OPTIONS['width']"
    assert in_job(kernel, seen, before="hook('job')") == (["everywhere", "job", "plain"], 3)
    assert kernel.value(f"({seen})") == (["everywhere", "job", "plain"], 3)


def test_loggers_that_only_their_names_reach_keep_their_handlers(kernel):
    kernel.ok(
        "import logging\nrecords = []\nclass Keep(logging.Handler):\n"
        "    def emit(self, record): records.append(record.levelname)\n"
        "def prepare():\n    logging.getLogger('training').addHandler(Keep())\n"
        "    logging.addLevelName(35, 'NOTE')\nprepare()"
    )
    kernel.ok("%%submit --wait\nlogging.getLogger('training').log(35, 'a')")
    kernel.ok("logging.getLogger('training').error('b')")
    assert kernel.value("records") == ["NOTE", "ERROR"]


def test_ordinary_cells_are_never_traced(new_kernel):
    kernel = new_kernel()
    kernel.ok(
        "import os, random, sys, warnings, kit, numpy as np\nfrom dataclasses import dataclass\n"
        "random.seed(0); np.random.seed(0); np.set_printoptions(precision=2); os.environ['A'] = '1'\n"
        "warnings.filterwarnings('ignore'); sys.path.append('.'); kit.Frame.size = 2\n"
        "@dataclass\nclass Config:\n    def set_rate(self, rate): self.rate = rate\n"
        "Config().set_rate(1); seen = set(); seen.add(1); np.add(1, 2); kit.run()"
    )
    assert in_job(kernel, "kit.Frame.size, len(seen)") == (2, 1)
    assert not kernel.value("[name for name in sys.modules if 'setup.tracing' in name]")
