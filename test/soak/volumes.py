#!/usr/bin/python3 -B
"""Kills the server and its sandboxes during writes, pauses, snapshots and forks, and checks that no work is lost.

usage: volumes.py RUNTIER KILLS SEED

It is PID 1 of a namespace of its own, so every process that it can see is one that it caused.
"""

import collections
import contextlib
import http.client
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from processes import PATIENCE, processes, until

RUNTIER, KILLS, SEED = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
CLASSES = {name: {"backend": name} for name in ("runc", "crun", "runsc")}
# By a pattern for the process's name and command line. All that match are killed at once.
VICTIMS = {
    "server": r"runtier\n",
    "workers": r"runtier-worker\n",
    "keepers": r"runtier-keeper\n",
    "sandboxes": r"(init|exe|runsc)",
    "server and workers": r"runtier(-worker)?\n",
    "everything": r"(?!volumes.py)",
}
FILE_NAMES = [f"file{number}" for number in range(4)]
CHURN = "for n in $(seq 200); do mkdir -p churn/$n; head -c 50k /dev/zero >churn/$n/f; rm -rf churn/$((n - 5)); done"


def contents(name, version):
    return f"{version}\n".encode() + random.Random(f"{name} {version}").randbytes(version % 7 * 60000)


class Versions:
    """For each file, the last version that the server has acknowledged, and the last that it has been sent."""

    def __init__(self):
        self.acknowledged, self.sent = {}, collections.Counter()


class Soak:
    def __init__(self, directory):
        self.directory, self.state, self.socket = directory, directory / "state", str(directory / "socket")
        tiers = [{"name": name, "runtime_classes": [name]} for name in CLASSES]
        roles = {name: {"tier": name, "limits": {"disk": "32Mi"}} for name in CLASSES}
        roles["crun"]["pool"] = {"size": 1}
        (directory / "policy.json").write_text(json.dumps({"runtime_classes": CLASSES, "tiers": tiers, "roles": roles}))
        os.environ.update(RUNTIER_POLICY=str(directory / "policy.json"), RUNTIER_STATE_DIR=str(self.state))
        self.random, self.mounts = random.Random(SEED), Path("/proc/mounts").read_text()
        self.counts, self.kills = collections.Counter(), collections.Counter()
        self.versions = {name: Versions() for name in CLASSES}
        self.start_server()
        for name in CLASSES:
            self.must("POST", "/v1/sessions", {"role": name, "name": name})

    def start_server(self):
        with (self.directory / "log").open("w") as log:
            self.server = subprocess.Popen(
                [RUNTIER, "serve", "--socket", self.socket], stdin=subprocess.PIPE, stderr=log
            )
        until(lambda: self.call("GET", "/healthz")[0] == 200, (self.directory / "log").read_text)

    def call(self, method, path, body=None):
        """The status is 0 if the connection failed."""
        with contextlib.closing(http.client.HTTPConnection("runtier")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            try:
                connection.sock.connect(self.socket)
                connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body)
                response = connection.getresponse()
                data = response.read()
            except (ConnectionError, FileNotFoundError, http.client.HTTPException):
                return 0, None
        return response.status, json.loads(data) if response.headers["Content-Type"] == "application/json" else data

    def must(self, method, path, body=None):
        """A request that meets a sandbox just as it dies fails, and the next one gets a new sandbox."""
        for _ in range(3):
            status, answer = self.call(method, path, body)
            if status != 500:
                break
        assert status == 200, (method, path, status, answer)
        return answer

    def write(self, name, is_over):
        versions = self.versions[name]
        while not is_over.is_set():
            file = min(FILE_NAMES, key=versions.sent.__getitem__)
            versions.sent[file] += 1
            if self.call("PUT", f"/v1/sessions/{name}/files/{file}", contents(file, versions.sent[file]))[0] == 200:
                versions.acknowledged[file] = versions.sent[file]
                self.counts["writes"] += 1

    def churn(self, name, is_over):
        while not is_over.is_set():
            self.call("POST", f"/v1/sessions/{name}/run", {"language": "sh", "code": CHURN})

    def pause_and_copy(self, name, is_over, choices):
        """Returns each copy that was acknowledged, with the versions that it must have at least."""
        copies = []
        while not is_over.is_set():
            action, least = choices.choice(["pause", "snapshots", "fork"]), dict(self.versions[name].acknowledged)
            status, answer = self.call("POST", f"/v1/sessions/{name}/{action}")
            self.counts[action] += status == 200
            if status == 200 and action != "pause":
                copies.append((action, answer["id"], least))
            is_over.wait(choices.random() * 0.03)
        return copies

    def check_files(self, session, least, most):
        for file, version in least.items():
            data = self.must("GET", f"/v1/sessions/{session}/files/{file}")
            found = int(data.partition(b"\n")[0])
            assert version <= found <= most[file], f"{file} has version {found}, and {version} was acknowledged"
            assert data == contents(file, found), f"{file} is not whole"

    def kill(self, victim):
        hits = 0
        for pid, name in processes().items():
            if pid != 1 and re.match(VICTIMS[victim], name):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    hits += 1
        self.kills[victim] += hits > 0

    def round(self, threads):
        name, victim = self.random.choice(["runc", "crun", *CLASSES]), self.random.choice(list(VICTIMS))
        is_over, versions = threading.Event(), self.versions[name]
        work = [threads.submit(self.write, name, is_over), threads.submit(self.churn, name, is_over)]
        copying = threads.submit(self.pause_and_copy, name, is_over, random.Random(self.random.random()))
        time.sleep(self.random.random() * (0.6 if name == "runsc" else 0.3))
        is_over.set()
        self.kill(victim)
        if "server" in victim or victim == "everything":
            self.server.communicate()
            self.start_server()
        self.must("POST", f"/v1/sessions/{name}/pause")
        for each in work:
            each.result()

        for action, copy, least in copying.result():
            session = copy if action == "fork" else self.must("POST", "/v1/sessions", {"snapshot": copy})["id"]
            self.check_files(session, least, versions.sent)
        self.check_files(name, versions.acknowledged, versions.sent)
        self.delete_copies(name)

    def delete_copies(self, source):
        """One that was never acknowledged is absent or whole too."""
        for snapshot in self.must("GET", "/v1/snapshots")["snapshots"]:
            self.check_file_system(self.state / "volumes/snapshots" / snapshot["id"])
            self.must("DELETE", f"/v1/snapshots/{snapshot['id']}")
        for session in self.must("GET", "/v1/sessions")["sessions"]:
            if not session["name"]:
                self.must("DELETE", f"/v1/sessions/{session['id']}")
        assert self.must("GET", f"/v1/sessions/{source}")["name"] == source

    def check_file_system(self, directory):
        done = subprocess.run(["e2fsck", "-fp", directory / "volume"], capture_output=True, text=True)
        assert done.returncode == 0, done

    def check_nothing_is_left(self):
        self.server.terminate()
        self.server.communicate(timeout=PATIENCE)
        until(lambda: list(processes()) == [1], lambda: f"these outlived the server: {processes()}")
        subprocess.run([RUNTIER, "gc"], input=b"", capture_output=True, check=True)

        def loop_devices():
            backing = Path("/sys/block").glob("loop*/loop/backing_file")
            with contextlib.suppress(OSError):
                return [text for path in backing if self.directory.name in (text := path.read_text())]
            return ["one that is going"]

        until(lambda: not loop_devices(), lambda: f"loop devices are left: {loop_devices()}")
        assert Path("/proc/mounts").read_text() == self.mounts, "a mount is left"
        left = {path.parent.name for path in self.state.glob("volumes/*/*")}, list(self.state.glob("runs/*"))
        sessions = list(self.state.glob("volumes/sessions/*"))
        assert left == ({"sessions"}, []) and len(sessions) == len(CLASSES), (
            f"something has no owner: {left} {sessions}"
        )
        for session in sessions:
            assert sorted(os.listdir(session)) == ["record.json", "volume"], os.listdir(session)
            self.check_file_system(session)
        subprocess.run([RUNTIER, "audit", "verify"], input=b"", capture_output=True, check=True)


assert os.getpid() == 1, "run this with make soak-volumes"
with tempfile.TemporaryDirectory(prefix="runtier-soak-") as scratch, ThreadPoolExecutor(3) as pool:
    soak = Soak(Path(scratch))
    while soak.kills.total() < KILLS:
        soak.round(pool)
    soak.check_nothing_is_left()
    assert soak.counts["writes"], "no write was acknowledged"
    print(f"{KILLS} kills lost nothing and left nothing behind: {dict(soak.kills)}")
    print(f"acknowledged: {dict(soak.counts)}")
