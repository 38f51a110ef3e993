"""How pydantic's errors are worded, and who is spared importing it."""

import sys

import pytest

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.server.bodies import StatusRequest, TemplateForm
from jupyter_gpu_lab.templates.template import parse_template
from jupyter_gpu_lab.validation import validate

PLAIN_SUBMITS = """
import pkgutil, sys
from importlib import import_module
from IPython import InteractiveShell

import jupyter_gpu_lab.runner, jupyter_gpu_lab.spawner.node.__main__
import jupyter_gpu_lab.templates.serving
for module in pkgutil.iter_modules(jupyter_gpu_lab.runner.__path__):
    if module.name != "__main__":
        import_module(f"jupyter_gpu_lab.runner.{module.name}")

shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "jupyter_gpu_lab")
shell.run_cell_magic("submit", "--wait", "x = 1")
assert shell.user_ns["x"] == 1
assert jupyter_gpu_lab.submit(abs, -2, wait=True).result() == 2
print(*sys.modules)
"""


@pytest.mark.slow
def test_the_node_and_a_plain_submit_import_neither_library(local):
    done = local.command(sys.executable, "-c", PLAIN_SUBMITS)
    assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.split())
    assert "jupyter_gpu_lab.runner.worker" in loaded
    assert not loaded & {"pydantic", "charset_normalizer"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fields.a]\nhlep = 'x'", "fields.a.hlep: There is no such key. Did you mean help?"),
        ("[fields.a]\nzzz = 1", "There are: type, help, default, choices, min, max, suffix."),
        (
            "[fields.a]\nmin = '1'",
            "fields.a.min: it has '1' where a number without quotes belongs.",
        ),
        ("[fields.a]\ntype = 'int eger'", "Did you mean integer?"),
        ("fields.a = 1", "fields.a: it has 1 where a table of keys and values belongs."),
        ("python_cell = 'yes'", "python_cell: it has 'yes' where true or false belongs."),
        ("".join(f"[fields.a{n}]\n" for n in range(101)), "it can have at most 100 entries."),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_in_a_file_names_its_key_and_the_remedy(text, message):
    with pytest.raises(OptionError) as caught:
        parse_template("t", f"script = 'a'\n{text}")
    assert str(caught.value).endswith(message)


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        (StatusRequest, {"jobs": "a"}, "jobs: it has 'a' where a list belongs."),
        (StatusRequest, {"jobs": ["a"] * 1001}, "jobs: it can have at most 1,000 entries."),
        (StatusRequest, {"jobs": ["../x"]}, "jobs: A job id is made of letters and digits"),
        (StatusRequest, {"views": [{}]}, "id is missing."),
        (StatusRequest, {"views": [{"id": "a", "row": True}]}, "row: it has True where a whole"),
        (StatusRequest, {"views": [{"id": "a", "rank": -1}]}, "rank: it has -1 where a whole"),
        (TemplateForm, {"values": ["x" * 9999]}, "values: it has ['xxx"),
    ],
)
def test_a_fault_in_a_request_is_one_short_line(model, body, message):
    with pytest.raises(OptionError) as caught:
        validate(model, body)
    assert str(caught.value).startswith(message) and len(str(caught.value)) < 120


def test_a_request_may_leave_out_numbers_and_add_keys():
    body = {"views": [{"id": 17, "task": None, "offset": None, "rank": 0, "new": 1}], "new": 1}
    (view,) = validate(StatusRequest, body).wanted_views()
    assert (view.id, view.task, view.offset, view.rank) == ("17", None, 0, 0)
