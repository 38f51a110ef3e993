"""A listener on loopback for `--notify`, and the scenario that every kind of cluster must pass."""

import json
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.harness import eventually, free_port
from support.lab import Server


class Listener:
    """Keeps what is posted to `url`, which holds `secret`. It answers with `status`."""

    def __init__(self):
        self.received, self.status = [], 200
        self.may_answer = threading.Event()
        self.may_answer.set()
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = listener.status
                listener.received.append(body | {"path": self.path, "status": status})
                listener.may_answer.wait()
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        self.secret = f"T{os.urandom(8).hex()}"
        self.url = f"json://127.0.0.1:{self._server.server_port}/{self.secret}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def titles(self):
        return [each["title"] for each in self.received]

    def close(self):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()


def wait_until_all_is_told(workspace):
    """After this nobody sends any more, since senders look only at the jobs in this index."""
    eventually(lambda: not os.listdir(workspace.home / "notify"), 300)


def files_holding(secret, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.name for path in files if secret.encode() in path.read_bytes()}


def a_notification_arrives_exactly_once(workspace, kernel, options=""):
    """A node has a loopback of its own, so it cannot reach the listener, and a server must send."""
    with closing(Listener()) as listener:
        line = f"%%submit -J once --wait --notify {listener.url} {options}"
        ran = kernel.ok(f"{line}\nprint(6 * 7)")
        shown = [content for kind, content in ran.messages if kind != "execute_input"]
        assert ran.stdout == "42\n" and listener.secret not in str(shown)
        server = Server(workspace)
        try:
            wait_until_all_is_told(workspace)
            assert listener.secret not in str(server.api("jobs")) + server.log.read_text()
        finally:
            server.kill()
        assert listener.titles() == ['Job "once" completed']
        assert listener.received[0]["path"] == f"/{listener.secret}"
        assert files_holding(listener.secret, workspace.home) == {"urls.json"}
