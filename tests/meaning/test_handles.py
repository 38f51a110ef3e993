"""Handles that cannot travel are named, and a pull leaves alone what the job did not change.

The handles that do travel are compared with a plain run, in the case files named `handles`.
"""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

DATABASE = """
import sqlite3, tempfile
db = sqlite3.connect(tempfile.mkdtemp(dir=".") + "/a.db")
db.executescript("create table t (n); insert into t values (1), (2), (3)")
"""


@pytest.fixture(scope="module")
def session(shared_local):
    return shared_local.kernel()


@pytest.fixture
def kernel(session):
    session.ok(RESET)
    return session


@pytest.mark.parametrize(
    ("making", "words"),
    [
        ("x = threading.Lock(); x.acquire()", "(lock that is held or waited on): release it"),
        ("x = [threading.RLock()]; x[0].acquire()", "it holds a lock that is held"),
        ("x = multiprocessing.Lock(); x.acquire()", "lock that is held"),
        ("x = threading.Thread(target=print)", "(Thread)"),
        ("x = subprocess.Popen(['sleep', '3'])", "(Popen that is running)"),
        ("x = concurrent.futures.Future()", "(Future that is not done)"),
    ],
)
def test_what_is_in_use_is_refused(kernel, making, words):
    kernel.ok(f"import concurrent.futures, multiprocessing, subprocess, threading; {making}")
    message = kernel.refused("%%submit\nx")
    assert message.startswith("Cannot send 'x'") and words in message


def test_a_thread_that_stays_is_named(kernel):
    kernel.ok("""
import queue, threading, time
stop, items = threading.Event(), queue.Queue()
def produce(): stop.wait()
(thread := threading.Thread(target=produce)).start()
while not stop._cond._waiters: time.sleep(0.01)
""")
    assert "'stop' (it holds a lock that is held or waited on)" in kernel.refused("%%submit\nstop")
    assert "runs produce() stays here" in kernel.ok("%%submit --dry-run\nitems").said
    kernel.ok("stop.set(); thread.join()")
    assert "stays here" not in kernel.ok("%%submit --dry-run\nitems, stop").said


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("db.execute('insert into t values (4)')", "an open transaction, so commit() it first"),
        ("db = sqlite3.connect(':memory:')", "a database in memory"),
        ("db.execute('attach \"\" as scratch')", "a database in memory"),
        ("db.execute('create temp view few as select 1')", "the temporary view 'few'"),
        ("db.create_function('double', 1, abs)", "the function 'double'"),
        ("db.create_function('upper', 1, str.lower)", "the function 'upper'"),
        ("db.create_aggregate('longest', 1, object)", "the function 'longest'"),
        ("db.create_collation('backwards', max)", "the collation 'backwards'"),
        ("db.set_trace_callback(print)", "callback"),
        ("db.set_authorizer(lambda *_: 0)", "callback"),
        ("db.execute('pragma locking_mode = exclusive')", "an exclusive lock"),
        ("db = db.execute('select * from t')", "rows that were not fetched"),
    ],
)
def test_what_lives_only_in_a_connection_is_refused(kernel, step, words):
    kernel.ok(DATABASE + step)
    message = kernel.refused("%%submit\ndb")
    assert message.startswith("Cannot send 'db' (sqlite3.C") and words in message


def test_a_write_ahead_log_on_a_file_server_is_warned_of(kernel):
    kernel.ok(DATABASE + "db.execute('pragma journal_mode = wal').fetchall()")
    assert "WAL" not in kernel.ok("%%submit --dry-run\ndb").said
    kernel.ok("from unittest import mock; from jupyter_gpu_lab.state.reducers import databases")
    kernel.ok("(remote := mock.patch.object(databases, 'is_remote', bool)).start()")
    said = kernel.ok("%%submit --dry-run\ndb").said
    kernel.ok("remote.stop()")
    assert "a.db is in WAL mode" in said


def test_what_a_job_leaves_in_a_connection_is_named(kernel):
    kernel.ok(DATABASE)
    said = kernel.ok("%%submit --wait\ndb.execute('insert into t values (4)');").stderr
    assert "the changes to db (sqlite3.Connection with an open transaction)" in said
    assert kernel.value("db.execute('select max(n) from t').fetchone()") == (3,)


def test_a_database_that_a_node_lacks_is_not_made_empty(kernel):
    kernel.ok(DATABASE + "path = db.execute('pragma database_list').fetchone()[2]")
    kernel.ok("%%submit --as run\ndb.execute('select * from t').fetchall()")
    kernel.ok("import os; run.wait(); os.remove(path); again = run.rerun()")
    kernel.run("again.wait()")
    ran = kernel.run("again.result()")
    assert "Cannot load 'db'" in ran.evalue and "a.db" in ran.evalue
    assert not kernel.value("os.path.exists(path)")


@pytest.mark.parametrize(
    "body",
    [
        "pass",
        "def __hash__(self): return 1",
        "def __setstate__(self, state): vars(self).update(state)",
        "def __reduce__(self): return Box, (), dict(vars(self))\n"
        "    def __setstate__(self, state): vars(self).update(state)",
    ],
)
def test_a_forced_pull_takes_only_the_fields_that_the_job_set(kernel, body):
    kernel.ok(f"class Box:\n    {body}\nbox = Box(); box.a = box.b = box.same = box.gone = 0")
    kernel.ok("%%submit --as run\nbox.b += 1; box.same = 0; del box.gone")
    kernel.ok("run.wait(); box.a = box.b = box.same = box.added = 7")
    assert "'box' changed here" in kernel.refused("run.pull()")
    kernel.ok("run.pull(force=True)")
    assert kernel.value("vars(box)") == {"a": 7, "b": 1, "same": 0, "added": 7}


def test_a_child_that_undoes_its_parents_change_is_followed(kernel):
    kernel.ok("""
class Plain: pass
class Stateful:
    def __setstate__(self, state): vars(self).update(state)
boxes = Plain(), Stateful()
def put(n):
    for box in boxes: box.n = n
put(0)
""")
    kernel.ok("%%submit --as first\nput(1)")
    kernel.ok("%%submit --as second --after first\nput(0)")
    kernel.ok("second.wait(); first.pull(); second.pull()")
    assert kernel.value("[box.n for box in boxes]") == [0, 0]


def test_globals_are_bound_only_while_a_result_loads(kernel, shared_local):
    kernel.ok("""
SIZE, TABLE = 1, {}
class Row:
    def __getstate__(self): return 1
    def __setstate__(self, state): self.cells = [len(TABLE)] * SIZE
""")
    kernel.ok("%%submit --as run\nSIZE = 2; TABLE['a'] = 0; row = Row()")
    kernel.ok("run.wait()")
    assert kernel.value("run.result()['row'].cells") == [1, 1]
    assert kernel.value("(SIZE, TABLE)") == (1, {})
    other = shared_local.kernel()
    other.ok(f"gpulab.get_job({kernel.value('run.id')!r}).pull()")
    assert other.value("row.cells") == [1, 1]


def test_pulling_one_name_takes_no_other_along(kernel):
    kernel.ok("""
SIZE, other = 1, []
class Row:
    def __getstate__(self): return {"n": self.n}
    def __setstate__(self, state): self.n, self.size = state["n"], SIZE
row = Row(); row.n = 0
""")
    kernel.ok("%%submit --as run\nrow.n = 1; other.append(1)")
    kernel.ok("run.wait(); run.pull('row')")
    assert kernel.value("(vars(row), other)") == ({"n": 1}, [])


def test_a_widgets_observers_are_said_to_wait_only_if_it_changes(kernel):
    kernel.ok("import ipywidgets; rate = ipywidgets.IntSlider(1); rate.observe(print, 'value')")
    assert not kernel.ok("%%submit --wait\nrate.description = str(rate.value)").stderr
    said = kernel.ok("%%submit --wait\nrate.value = 2; rate.value = 3").stderr
    assert said.count("observers of this IntSlider are in the notebook") == 1


def test_a_handler_that_stays_is_named(kernel):
    kernel.ok("""
import logging, logging.handlers
log = logging.getLogger("kept"); log.addHandler(logging.handlers.QueueHandler(None))
""")
    assert (
        "The QueueHandler of the logger 'kept' stays" in kernel.ok("%%submit --dry-run\nlog").said
    )


def test_a_librarys_object_keeps_a_field_whose_new_value_is_lost(kernel):
    kernel.ok("import argparse; options = argparse.Namespace(rows=[1], n=0)")
    said = kernel.ok("%%submit --wait\noptions.rows = (n for n in ()); options.n = 1").stderr
    assert "options.rows (generator)" in said
    assert kernel.value("vars(options)") == {"rows": [1], "n": 1}


SAVING = '''
import ctypes, pathlib
class Counter:
    """Its count is behind a pointer, as a native library's state is."""
    def __init__(self, n=0): self.handle = ctypes.pointer(ctypes.c_int(n))
    def add(self): self.handle[0] += 1
    def __del__(self): self.handle[0] = -1
class ByPath(Counter):
    def save(self, path): pathlib.Path(path + ".txt").write_text(str(self.handle[0]))
    @classmethod
    def load(cls, path): return cls(int(pathlib.Path(path + ".txt").read_text()))
class ByBytes(Counter):
    def to_bytes(self): return bytes([self.handle[0]])
    def from_bytes(self, data): self.handle[0] = data[0]
class Forgetful(ByBytes):
    def from_bytes(self, data): pass
'''


def test_any_library_that_saves_and_loads_its_native_objects(kernel, shared_local):
    folder = shared_local.write("site-packages/native.py", SAVING)
    kernel.ok(f"import sys; sys.path.append({str(folder.parent)!r}); import native")
    kernel.ok("a, b = held = native.ByPath(1), native.ByBytes(5); a.label = 'mine'")
    kernel.ok("%%submit --wait\na.add(); b.add(); c = native.ByPath(len(a.label))")
    assert kernel.value("[each.handle[0] for each in (*held, c)]") == [2, 6, 4]
    kernel.ok("lossy = native.Forgetful(3)")
    assert "Cannot send 'lossy' (Forgetful)" in kernel.refused("%%submit\nlossy")


@pytest.mark.long
def test_what_other_libraries_cannot_send_is_named(heavy):
    kernel = heavy.kernel()
    kernel.ok("""
import h5py, numpy as np, sqlalchemy as sa, sqlalchemy.orm, xgboost
scratch, open_one = sa.create_engine("sqlite://"), sa.create_engine("sqlite:///a.db").connect()
class Base(sqlalchemy.orm.DeclarativeBase): pass
binned = xgboost.QuantileDMatrix(np.eye(3))
unsaved, writing = h5py.File("x", "w", driver="core", backing_store=False), h5py.File("a.h5", "w")
""")
    for name, words in {
        "scratch": "Engine with a database in memory",
        "open_one": "Connection that is open",
        "Base": "class that SQLAlchemy maps",
        "binned": "QuantileDMatrix",
        "unsaved": "h5py.File that is not in an ordinary file",
    }.items():
        assert f"Cannot send {name!r} ({words})" in kernel.refused(f"%%submit\n{name}")
    assert "the job can only read it" in kernel.ok("%%submit --dry-run\nwriting").said


@pytest.mark.long
def test_keras_on_another_backend_says_that_layers_are_parted(heavy):
    kernel = heavy.kernel()
    kernel.ok("""
import os; os.environ["KERAS_BACKEND"] = "jax"
import keras, jupyter_gpu_lab.state.libraries.keras as ours
layer = keras.layers.Dense(1); model = keras.Sequential([keras.Input((1,)), layer], name="net")
""")
    assert "no longer shares" not in kernel.ok("%%submit --dry-run\nmodel").said
    kernel.ok("ours._BACKENDS = ()")
    assert "'net' travels as a copy" in kernel.ok("%%submit --dry-run\nmodel").said
