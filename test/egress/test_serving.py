"""The broker of a sandbox that waits: a pool's member, or a session's."""

import json
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any

from lab import ECHO, PATIENCE, RUNTIER, SERVER, UNLISTED, Case

# It keeps its connection from job to job, and fails if that has been closed.
CLIENT = """
import http.client, os
client = http.client.HTTPConnection(os.environ['URL'].split('/')[2])
def get():
    client.request('GET', '/')
    reply = client.getresponse()
    reply.read()
    return reply.status
"""
GET = "print(get())"
BACKGROUND = f"""
import os, socket, time
if os.fork() == 0:
    os.closerange(0, 3)
    while os.getppid() != 1:
        time.sleep(0.01)
    time.sleep(0.5)
    peer = socket.create_connection(('api.test', {ECHO}))
    peer.send(b'x')
    open('got', 'wb').write(peer.recv(1))
"""
PRELOAD = f"""
import os, socket
def reaches():
    try:
        with socket.create_connection(({SERVER!r}, {ECHO})) as peer:
            peer.sendall(b'x')
            return peer.recv(1) == b'x'
    except OSError:
        return False
reached = reaches()
"""


class ServingCase(Case):
    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertIsNone(self.server.poll(), self.log.read_text())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def serve(self) -> None:
        self.address, self.log = str(self.lab.root / "socket"), self.lab.root / "log"
        with self.log.open("w") as log:
            self.server = subprocess.Popen(self.command("serve", "--socket", self.address), stderr=log)
        self.addCleanup(self.server.wait)
        self.addCleanup(self.server.terminate)
        ready = ["curl", "-sf", "--unix-socket", self.address, "http://runtier/readyz"]
        self.until(lambda: subprocess.run(ready, capture_output=True, check=False).returncode == 0)

    def reload(self) -> None:
        before = self.log.read_text().count('"reloaded"')
        self.server.send_signal(signal.SIGHUP)
        self.until(lambda: self.log.read_text().count('"reloaded"') > before)

    def ask(self, verb: str, *arguments: str) -> Any:
        command = [RUNTIER, verb, "--json", "--socket", self.address, *arguments]
        return json.loads(subprocess.run(command, input=b"", capture_output=True, check=False).stdout)

    def python(self, code: str, *flags: str) -> Any:
        result = self.ask("run", *flags, "--lang", "python", "-c", code)
        self.assertEqual(result["exit_code"], 0, result)
        return result

    def give_route(self, role: dict[str, Any] | None = None, **keys: object) -> None:
        route = {"url": "https://api.test/", "env": "URL", "ca_file": "ca.pem", **keys}
        self.allow(role={"secrets": ["key"], **(role or {})}, secrets={"key": {"file": "key", "route": route}})

    def in_new_session(self) -> Callable[[str], str]:
        self.serve()
        session = self.ask("session", "create", "--keep-variables")["id"]
        return lambda code: str(self.python(code, "--session", session)["stdout"])


class OnRunc(ServingCase):
    def test_a_sessions_route_follows_its_secret_and_the_policy_even_on_a_kept_connection(self) -> None:
        (self.lab.root / "key").write_text("first-value")
        self.give_route()
        run = self.in_new_session()
        self.assertEqual(run(CLIENT + GET), "200\n")
        (self.lab.root / "key").write_text("second-value")
        self.assertEqual(run(GET), "200\n")
        self.assertEqual([request[3] for request in self.lab.requests], [["first-value"], ["second-value"]])
        self.give_route(methods=["POST"])
        self.reload()
        self.assertEqual(run(GET), "403\n")

    def test_each_job_of_a_batch_has_its_secrets_and_lists_only_its_own_connections(self) -> None:
        (self.lab.root / "key").write_text("first-value")
        route = {"url": "https://api.test/", "env": "URL", "ca_file": "ca.pem"}
        secrets = {"route": {"file": "key", "route": route}, "plain": {"file": "key", "env": "KEY"}}
        self.allow(f"api.test:{ECHO}", role={"secrets": list(secrets)}, secrets=secrets)
        quiet = "import os; print(os.environ['KEY'], len(os.environ['KEY']))"
        connect = f"import socket; socket.create_connection(('api.test', {ECHO})).close()"
        jobs = [{"code": code} for code in (quiet, connect, quiet, CLIENT + GET, quiet)]
        batch = json.dumps({"language": "python", "concurrency": 1, "jobs": jobs})
        done = subprocess.run(self.command("batch", "-"), input=batch.encode(), capture_output=True, check=True)
        results = [json.loads(line) for line in done.stdout.splitlines()]
        masked = "*********** 11\n"
        self.assertEqual([result["stdout"] for result in results], [masked, "", masked, "200\n", masked])
        self.assertEqual([len(result["network"]["allowed"]) for result in results], [0, 1, 0, 1, 0])

    def test_a_background_process_keeps_its_network_and_is_audited(self) -> None:
        self.allow(f"api.test:{ECHO}")
        self.serve()
        session = self.ask("session", "create")["id"]
        self.python(BACKGROUND, "--session", session)
        log = self.lab.root / "state/audit.jsonl"

        def records() -> list[str]:
            return [line for line in log.read_text().splitlines() if "session_network" in line and session in line]

        self.until(records)
        self.assertEqual(json.loads(records()[0])["network"]["allowed"][0]["host"], "api.test")
        result = self.python("print(open('got').read())", "--session", session)
        self.assertEqual((result["stdout"], result["network"]["allowed"]), ("x\n", []))

    def test_a_pool_members_route_has_the_new_secret(self) -> None:
        (self.lab.root / "key").write_text("first-value")
        self.give_route({"pool": {"size": 1, "language": "python"}})
        self.serve()
        (self.lab.root / "key").write_text("second-value")
        self.assertTrue(self.python(CLIENT + GET)["warm"])
        self.assertEqual([request[3] for request in self.lab.requests], [["second-value"]])

    def test_a_session_follows_hosts_and_keeps_a_connection_until_that_changes_for_it(self) -> None:
        network = f"api.test:{ECHO}", f"pinned.test:{ECHO}"
        self.allow(*network)
        run = self.in_new_session()
        run(f"""import socket
def connect(name): return socket.create_connection((name, {ECHO}))
def echoes(peer):
    try: return peer.send(b'x') and peer.recv(1) == b'x'
    except OSError: return False
kept = connect('api.test'); assert echoes(kept)""")
        self.allow(*network, hosts={"pinned.test": SERVER})
        self.reload()
        self.assertEqual(run("pinned = connect('pinned.test'); print(echoes(kept), echoes(pinned))"), "True True\n")
        self.allow(*network, hosts={"pinned.test": UNLISTED})
        self.reload()
        self.assertEqual(run("print(echoes(pinned), echoes(connect('pinned.test')))"), "False True\n")


class OnRunsc(OnRunc):
    backend = "runsc"


class Preloads(ServingCase):
    def test_they_have_no_network_until_a_job_has_been_allowed(self) -> None:
        (self.lab.root / "lib").mkdir(exist_ok=True)
        (self.lab.root / "lib/early.py").write_text(PRELOAD)
        role = {
            "pool": {"size": 1, "language": "python", "preload": ["early"]},
            "mounts": [{"source": str(self.lab.root / "lib"), "path": "/opt/lib"}],
        }
        language = {"command": ["python3"], "extension": "py", "env": {"PYTHONPATH": "/opt/lib"}}
        self.allow(f"{SERVER}/32:{ECHO}", role=role, languages={"python": language})
        self.serve()
        result = self.python("import sys; early = sys.modules['early']; print(early.reached, early.reaches())")
        self.assertEqual(result["stdout"], "False True\n")
