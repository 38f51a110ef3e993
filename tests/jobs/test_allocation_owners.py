"""An allocation belongs to its notebook, and a release keeps the work that is in it."""

import json

import pytest
from support.harness import eventually

pytestmark = pytest.mark.slow

LOOP = "import time\nn = 0\nprint('began', flush=True)\nwhile True:\n    n += 1; time.sleep(0.05)"


def name_it(kernel, path):
    """As Jupyter's server does at the start, and the Lab extension at a rename."""
    kernel.ok(f"import os; os.environ['JPY_SESSION_NAME'] = {str(path)!r}")


def goes_into(kernel, held, options=""):
    said = kernel.ok(f"%submit --dry-run {options} -- true").said
    return f"Inside the allocation {held}" in said


def test_it_follows_its_notebook_and_takes_no_other(local):
    path, other = local.write("Untitled.ipynb", "{}"), local.write("other.ipynb", "{}")
    first, second = local.kernel(), local.kernel()
    name_it(first, path)
    name_it(second, other)
    first.ok("%alloc --wait --as held")
    held = first.value("held.id")
    assert goes_into(first, held) and not goes_into(first, held, "--queue")
    assert "belongs to Untitled.ipynb" in second.ok("%submit --dry-run -- true").said
    assert not goes_into(second, held)
    assert f"%alloc release {held}" in second.ok("%alloc release").said
    assert f"allocation {held}" in first.ok("!gpulab submit --dry-run -- true").stdout
    assert "Inside" not in local.gpulab("submit", "--dry-run", "--", "true").stdout

    first.ok("%submit --as inside -- true\n%submit --queue --as outside -- true")
    for name, allocation in [("inside", held), ("outside", None)]:
        again = local.gpulab("rerun", first.value(f"{name}.id")).stdout.strip()
        assert {job["id"]: job["allocation"] for job in local.jobs()}[again] == allocation
    first.ok("again = outside.rerun()")
    assert local.jobs()[0]["allocation"] is None

    renamed = path.rename(path.with_name("mnist.ipynb"))  # with no word to the kernel
    assert goes_into(first, held)
    first.kill()
    name_it(second, local.write("Untitled.ipynb", "{}"))
    assert not goes_into(second, held)
    assert "belongs to mnist.ipynb" in second.ok("%alloc").said
    name_it(second, renamed)
    assert goes_into(second, held) and "held already" in second.ok("%alloc --wait").said

    # The last release recorded no owner, and at most where the card was first shown.
    folder = local.home / "jobs" / held
    (folder / "owner.json").unlink()
    assert goes_into(second, held)
    (folder / "origin.json").write_text(json.dumps({"notebook": str(other), "cell": "a"}))
    assert not goes_into(second, held)
    name_it(second, other)
    assert goes_into(second, held)


def test_a_console_owns_it_and_a_release_keeps_the_work(local):
    first, second = local.kernel(), local.kernel()
    first.ok("%alloc --wait --as held")
    held = first.value("held.id")
    assert not goes_into(second, held)
    assert f"allocation {held}" in first.ok("!gpulab submit --dry-run -- true").stdout
    first.kill()
    assert goes_into(second, held)

    stubborn = (
        "try:\n    print('began', flush=True); time.sleep(600)\nexcept KeyboardInterrupt: pass"
    )
    second.ok(f"%%submit --as run\n{LOOP}")
    second.ok(f"%%submit --as deaf\nimport time\n{stubborn}\ntime.sleep(600)")
    eventually(lambda: second.value("bool(run.logs() and deaf.logs())"))
    run, deaf = second.value("(run.id, deaf.id)")
    assert run in second.ok("%alloc").said
    refused = second.run("%alloc release")
    assert "still held" in refused.evalue and deaf in refused.evalue
    assert f"%jobs pull {run}" in refused.said and goes_into(second, held)
    second.ok("run.pull(); deaf.cancel()")
    assert second.value("n") > 0

    second.ok("%%submit --live\nforgotten = 1")
    listing = second.ok("%alloc").said
    assert "1 live worker idle" in listing and "forgotten" in listing
    assert "1 new live worker" in second.ok("%alloc restart").said
    assert "no option --all" in second.refused("%alloc pull --all")
    second.ok("%%submit --live\na, b = 1, 2")
    assert f"Released the allocation {held}" in second.ok("%alloc release").said
    second.ok("%alloc PULL a, b --Force")
    assert second.value("(a, b)") == (1, 2)
    eventually(lambda: not local.processes())
