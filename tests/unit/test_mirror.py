"""A job's copy and its host's folder, both on this machine, with no link between them."""

import io
import shutil
from pathlib import Path

import pytest

from jupyter_gpu_lab.config import GpuLab
from jupyter_gpu_lab.jobs.far import looking, place
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.ssh import variables, wire
from jupyter_gpu_lab.schedulers.ssh.mirror import Change, Mirror
from jupyter_gpu_lab.schedulers.ssh.parts import Part
from jupyter_gpu_lab.schedulers.ssh.transfers import retry_pause
from jupyter_gpu_lab.ssh.errors import LinkError
from jupyter_gpu_lab.store.blobs import digest_of
from jupyter_gpu_lab.store.files import make_folder
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import End, Spec, State

OUTPUT = "tasks/0/0/output-0.jsonl"


@pytest.fixture
def there(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULAB_HOME", str(tmp_path / "host"))
    place.far_home.cache_clear()
    folder = place.far_home().create()
    folder.write_spec(Spec("command", "job", "local", Resources(), "/", "python", 0))
    make_folder(folder.task(0).attempt(0).path)
    yield folder
    place.far_home.cache_clear()


@pytest.fixture
def mirror(tmp_path, there):
    folder = Home(tmp_path / "laptop").folder(there.id)
    make_folder(folder.path / ".mirror")
    folder.write_spec(Spec("command", "job", "ssh:host", Resources(), "/", "python", 0))
    Mirror(folder).note_queued({})
    return Mirror(folder)


def ask(mirror):
    question = mirror.question()
    answer = looking.look_at(mirror.folder.id, question.message)
    return question, wire.read_message(io.BytesIO(wire.encode(answer)))


def sync(mirror):
    question, answer = ask(mirror)
    assert answer is None or mirror.apply(question, answer, 0)
    return answer


def test_of_a_growing_file_only_what_is_new_comes_and_a_rewritten_one_comes_whole(there, mirror):
    far, near = there.path / OUTPUT, mirror.folder.path / OUTPUT
    far.write_bytes(b"one\n")
    sync(mirror)
    far.write_bytes(b"one\ntwo\n\0\0\0")  # as NFS shows a write that is under way
    assert sync(mirror)["changed"][OUTPUT]["data"] == b"two\n"
    far.write_bytes(b"ONE\ntwo\nthree\n")
    sync(mirror)
    assert near.read_bytes() == far.read_bytes()
    assert sync(mirror) is None


def test_the_end_record_is_written_after_all_else_and_large_folders_stay(there, mirror):
    attempt = there.task(0).attempt(0)
    attempt.write_end(End("completed", 1))
    for name in (OUTPUT, "tasks/0/checkpoints/last.pt", "tasks/0/new-kind.json", "z"):
        make_folder((there.path / name).parent)
        (there.path / name).write_text("{}\n")
    written, store = [], mirror._store
    mirror._store = lambda name, change: written.append(name) or store(name, change)
    sync(mirror)
    assert written[-1] == "tasks/0/0/end.json" and {"tasks/0/new-kind.json", "z"} < set(written)
    assert not mirror.folder.task(0).checkpoints.exists()
    assert mirror.state()["statuses"][0]["state"] == "completed"


def test_an_answer_that_another_process_has_overtaken_is_dropped(there, mirror):
    (there.path / OUTPUT).write_bytes(b"one\n")
    late = ask(mirror)
    (there.path / OUTPUT).write_bytes(b"one\ntwo\n")
    sync(Mirror(mirror.folder))
    assert not mirror.apply(*late, 0)
    assert (mirror.folder.path / OUTPUT).read_bytes() == b"one\ntwo\n"


def test_what_is_written_here_goes_up_but_damage_to_the_copy_does_not(there, mirror):
    (there.path / OUTPUT).write_bytes(b"one\n")
    sync(mirror)
    request = "tasks/0/0/request-stack-1.json"
    (mirror.folder.path / request).write_text("{}")
    (mirror.folder.path / OUTPUT).write_bytes(b"o")
    sync(mirror)
    assert (there.path / request).exists()
    shutil.rmtree(mirror.folder.path / "tasks")
    sync(mirror)
    assert not (there.path / request).exists()
    assert {(each.path / OUTPUT).read_bytes() for each in (there, mirror.folder)} == {b"one\n"}


def test_a_job_that_is_deleted_there_keeps_its_copy(there, mirror):
    (there.path / OUTPUT).write_bytes(b"one\n")
    sync(mirror)
    there.remove()
    sync(mirror)
    state = mirror.state()
    assert state["statuses"][0]["state"] == "cancelled" and not state["is_settled"]
    assert (mirror.folder.path / OUTPUT).exists()


def test_an_answer_writes_nothing_outside_the_folder(tmp_path, mirror):
    question, answer = ask(mirror)
    change = Change(stamp=[0, 1, 1, 0], age=0, offset=0, data=b"")
    answer["changed"] = dict.fromkeys(["../out", str(tmp_path / "out"), "job.json"], change)
    mirror.apply(question, answer, 0)
    assert not list(tmp_path.rglob("out")) and mirror.folder.read("job")


def test_a_part_becomes_its_blob_only_with_the_right_content(tmp_path):
    blob = tmp_path / digest_of([b"abcdef"])
    part = Part.of_blob(blob)
    part.write(0, b"abX")
    assert not part.become_blob(blob) and part.size() == 0
    for offset, data in [(0, b"abc"), (0, b"ab"), (5, b"f"), (3, b"def")]:
        part.write(offset, data)
    assert part.become_blob(blob)


def test_a_search_path_is_extended_there_as_it_was_here():
    sent = {"PATH": variables._added_entries("/new:/bin:/usr/bin", "/bin:/usr/bin"), "A": "b:b"}
    assert variables.laid_over({"PATH": "/far"}, sent) == {"PATH": "/new:/far", "A": "b:b"}


def test_a_stored_copy_is_read_with_no_link(tmp_path):
    home = Home(
        shutil.copytree(Path(__file__).parents[1] / "fixtures/mirrored-job", tmp_path / "h")
    )
    job = StoredJob(home.folder(home.ids()[0]), GpuLab(home=str(home.path)))
    assert (job.spec.ssh, job.state, job.logs()) == ("cluster", State.COMPLETED, "hello\n")


def test_the_pause_between_tries_stays_short_after_days_with_no_link():
    pauses = [retry_pause(LinkError("down"), failures) for failures in (1, 2, 50_000)]
    assert pauses == [0.25, 0.5, 10]
