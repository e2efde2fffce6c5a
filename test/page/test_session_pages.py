"""A page that a session serves, in Chromium, behind a gateway that gives every request the caller's credentials."""

import contextlib
import json
import os
import re
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path
from typing import Any

from test_report import start_browser

POLICY = {"roles": {"web": {"tier": "container"}}, "default_role": "web"}
SERVE = """import http.server as h, os
s = h.ThreadingHTTPServer(("127.0.0.1", 8000), h.SimpleHTTPRequestHandler)
if not os.fork(): s.serve_forever()"""
PAGE = """<form method=post action=/v1/run></form><img src=/v1/roles/web><iframe src=/v1/sessions></iframe>
<script src=own.js></script>"""
SCRIPT = """
const attempts = {
    cookie: () => document.cookie = 'a=b',
    storage: () => localStorage.length,
    worker: () => navigator.serviceWorker.register('own.js'),
    read: () => fetch('/v1/sessions'),
    write: () => fetch('/v1/run', {method: 'POST', mode: 'no-cors', body: '{"argv": ["true"]}'}),
    climb: () => fetch('../../../', {mode: 'no-cors'}),
    other_port: () => fetch('../8001/', {mode: 'no-cors'}),
    own_port: () => fetch('own.js', {mode: 'no-cors'}),
};
window.outcome = Promise.allSettled(Object.values(attempts).map(async attempt => attempt())).then(outcomes => {
    document.forms[0].submit();
    return [origin, Object.keys(attempts).filter((_, i) => outcomes[i].status == 'fulfilled')];
});"""


class Gateway(socketserver.ThreadingTCPServer):
    """Copies bytes to the server's Unix socket, where this process is the caller, and notes the paths."""

    daemon_threads = True

    def __init__(self, address: str) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = address
        self.paths: list[str] = []

    def copy(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.paths += re.findall(r"^[A-Z]+ (/\S*) HTTP/1.1", data.decode("latin-1"))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def finish_request(self, request: Any, _: Any) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(self.address)
            threading.Thread(target=self.copy, args=(request, server), daemon=True).start()
            self.copy(server, request)


class SessionPages(unittest.TestCase):
    def test_a_page_runs_but_can_reach_only_its_own_port(self) -> None:
        work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (work / "policy.json").write_text(json.dumps(POLICY))
        runtier, address = os.environ["RUNTIER"], str(work / "socket")
        serve = [runtier, "serve", "--socket", address, "--policy", "policy.json", "--state-dir", "state"]
        server = self.enterContext(subprocess.Popen(serve, cwd=work, stderr=subprocess.PIPE))
        self.addCleanup(server.terminate)
        assert server.stderr
        self.assertIn(b"listening", server.stderr.readline())
        files = [{"path": "index.html", "text": PAGE}, {"path": "own.js", "text": SCRIPT}]
        job = json.dumps({"language": "python", "code": SERVE, "files": files})
        for command in ["session", "create", "--name", "s"], ["run", "--session", "s", "--request", "-"]:
            subprocess.run(
                [runtier, *command, "--socket", address], input=job.encode(), capture_output=True, check=True
            )

        gateway = self.enterContext(Gateway(address))
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        self.addCleanup(gateway.shutdown)
        browser = start_browser()
        self.addCleanup(browser.quit)
        prefix = "/v1/sessions/s/ports/8000/"
        browser.get(f"http://127.0.0.1:{gateway.server_address[1]}{prefix}")
        self.assertEqual(browser.execute_script("return window.outcome"), ["null", ["own_port"]])

        deadline = time.monotonic() + 60
        while not any("form-action" in entry["message"] for entry in browser.get_log("browser")):
            self.assertLess(time.monotonic(), deadline, "the form was not refused")
            time.sleep(0.05)
        self.assertEqual(set(gateway.paths) - {"/favicon.ico"}, {prefix, f"{prefix}own.js"})
