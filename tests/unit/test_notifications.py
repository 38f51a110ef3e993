"""Sending each message once, and the bad input of `--notify` and `--stop-idle`."""

import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.notifications import Listener

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.debug import without_urls
from jupyter_gpu_lab.jobs.options.parser import from_keywords, parse_words
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.submission import submit_work
from jupyter_gpu_lab.jobs.submission.work import allocation_work, command_work
from jupyter_gpu_lab.notifications import outbox as outboxes
from jupyter_gpu_lab.notifications.outbox import Outbox
from jupyter_gpu_lab.notifications.sending import send
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.templates.template import parse_template

MESSAGE = {"title": "Done", "body": "<b>5 < 6</b>", "kind": "success"}


def outbox_for(home, *urls):
    outbox = Outbox(Home(home).create())
    outbox.open(list(urls))
    assert outbox.post("end", MESSAGE) and not outbox.post("end", MESSAGE)
    return outbox


def preview(line):
    return submit_work(command_work(parse_words(split_line(f"--dry-run {line} -- true", {})))).text


class Mailbox(socketserver.StreamRequestHandler):
    """As much of SMTP as takes a mail."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"250 ok\r\n")


@pytest.mark.slow
def test_racing_senders_send_once_and_retry_only_what_was_refused(home):
    with (
        closing(Listener()) as quick,
        closing(Listener()) as silent,
        closing(Listener()) as down,
        socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as mail,
    ):
        silent.may_answer.clear()
        down.status, mail.mails = 503, []
        threading.Thread(target=mail.handle_request, daemon=True).start()
        mailto = f"mailto://127.0.0.1:{mail.server_address[1]}?from=a@lab.test&to=b@lab.test"
        outbox = outbox_for(home, quick.url, f"{silent.url}?rto=1", down.url, mailto)
        unsent = outbox.unsent()
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(lambda _: send(outbox, unsent, 20), range(2)))
        assert [(each.place, each.tries) for each in outbox.unsent()] == [(2, 1)]
        down.status = 200
        assert send(outbox, outbox.unsent(), 20) and not outbox.unsent()
        assert [len(each.received) for each in (quick, silent, down)] == [1, 1, 2]
        (letter,) = mail.mails
        assert b"Subject: Done" in letter and quick.received[0]["message"] == MESSAGE["body"]


@pytest.mark.parametrize(("progress", "left"), [("sending", 1), ("handed", 0)])
def test_a_killed_senders_message_goes_again_unless_the_service_had_it(
    home, monkeypatch, progress, left
):
    outbox = outbox_for(home, "json://127.0.0.1/never-sent")
    (delivery,) = outbox.unsent()
    outbox.begin_try(delivery).record(progress)
    assert outbox.begin_try(delivery) is None and outbox.unsent()[0].is_in_flight
    outbox.close_if_done()
    assert list((home / "notify").iterdir())
    monkeypatch.setattr(outboxes, "ABANDONED_SECONDS", -1)
    assert [each.is_in_flight for each in outbox.unsent()] == [False] * left


@pytest.mark.slow
def test_a_dry_run_reads_other_services_urls_and_shows_none(home):
    urls = [
        "mailtos://me:SECRET@example.org?smtp=smtp.example.org",
        "https://hooks.slack.com/services/TSECRET00/B00000000/SECRETSECRETSECRETSECRET",
        "WeComBot://SECRET",
    ]
    text = preview(f"--notify json://dropped --notify off --notify {urls[0]}, {' '.join(urls[1:])}")
    assert text.endswith("Would notify mailtos://***, https://***, wecombot://***")
    assert "SECRET" not in text
    with pytest.raises(OptionError, match=r"cannot use URL 2 of 2 \(https://\*\*\*\).*jsons://"):
        preview("--notify json://127.0.0.1/ --notify https://example.org/SECRET")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--notify SECRET/token", "neither a URL nor a file"),
        ("--notify SECRET@example.org", "--mail-user"),
        ("--notify empty", "has no URL in it"),
        ("--notify 'json://host/SECRET", "quote is not closed"),
        ("--notify json://host/{SECRET", "is not closed"),
        ("--notify json://host/SECRET" + "x" * 4096, "at most 4,096 characters"),
        ("--notify " + ",".join(f"json://host/SECRET{n}" for n in range(11)), "at most 10 URLs"),
        ("--notify", "needs a value|neither"),
        ("--stop-idle soon", "is not a time.*`off`"),
        ("--stop-idle=-5m", "is not a time"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_without_being_quoted(home, line, words):
    (home.parent / "empty").write_text("# none yet\n")
    with pytest.raises(OptionError, match=words) as refusal:
        preview(line)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    "settings",
    [
        "c.GpuLab.defaults = 'json://host/SECRET'",
        "c.GpuLab.defaults = ['--notify', 'json://host/SECRET']",
        "c.GpuLab.profiles = {'a': ['--notify json://host/SECRET']}",
        "c.GpuLab.defaults = int('json://host/SECRET')",
    ],
)
def test_a_slip_in_the_settings_shows_no_url(home, settings):
    (home.parent / "gpulab_config.py").write_text(settings)
    with pytest.raises(OptionError, match=r"json://\*\*\*") as refusal:
        preview("")
    assert "SECRET" not in str(refusal.value)


def test_masking_a_line_of_options():
    line = "--image docker://a/b --notify 'mailto://h?name=A B&pass=C' --notify=json://h/D -t 1h"
    masked = "--image docker://a/b --notify 'mailto://***' --notify=json://*** -t 1h"
    assert without_urls(line) == masked


def test_where_the_options_do_not_belong(home):
    with pytest.raises(OptionError, match="--notify is private"):
        parse_template("shared", 'script = "true"\noptions = "--notify json://host/a"')
    with pytest.raises(OptionError, match="belongs on the jobs"):
        submit_work(allocation_work(parse_words(["--stop-idle", "5m"])))
    assert "will not stop this job: it asks for no GPU" in preview("--stop-idle 1h 30m")


@pytest.mark.parametrize(("value", "seconds"), [("30m", 1800), (30, 1800), (" Off", 0), (False, 0)])
def test_an_idle_time_as_people_give_it(value, seconds):
    assert from_keywords({"stop_idle": value})[0].stop_idle == seconds
