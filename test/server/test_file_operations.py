"""Stat, list, mkdir, rename, remove, watch and trees in a session, and `runtier session cp`."""

import contextlib
import io
import json
import os
import signal
import stat
import subprocess
import tarfile
from pathlib import Path

from serving import check_against_api, python, shell, until
from test_sessions import SessionTest

SECRET = "hunter2-is-secret"
TREE = f"""
mkdir -p tree/empty tree/locked tree/{"d" * 120}; cd tree
printf '#!/bin/sh\\n' >run; chmod 750 run; head -c 1500000 /dev/urandom >big; : >nothing; echo x >{"d" * 120}/é
echo inside >locked/f; ln -s run link; ln -s /absent/{"t" * 150} dangling; ln run again
touch -h -d @1000000000.25 link run locked empty; chmod 555 locked
"""


def snapshot(top):
    def describe(path):
        status = path.lstat()
        contents = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return stat.filemode(status.st_mode), status.st_mtime_ns, contents

    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}


def tar_of(*members):
    """Each is a name and its contents, or a name and the fields of an entry that has none."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, given in members:
            member, data = tarfile.TarInfo(name), given if isinstance(given, bytes) else b""
            for field, value in ({"size": len(data)} if isinstance(given, bytes) else given).items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


class FileTest(SessionTest):
    def open(self, role=None, **policy):
        self.start(role, **policy)
        self.session = self.create()
        self.id = self.session.rpartition("/")[2]

    def files(self, method, path, body=None, **query):
        url = f"{self.session}/files/{path}"
        words = "&".join(f"{name}={value}" for name, value in query.items())
        return self.receive(self.send(method, f"{url}?{words}" if words else url, body), method, url)

    def done(self, method, path, body=None, **query):
        status, value = self.files(method, path, body, **query)
        self.assertEqual(status, 200, value)
        return value

    def sh(self, code):
        return self.output(shell("set -e\n" + code), self.session + "/run")

    def copy(self, source, destination, exit_code=0):
        done = self.cli("session", "cp", source, destination)
        self.assertEqual(done.returncode, exit_code, done.stderr)
        return done.stderr.decode()


class FileOperations(FileTest):
    def test_trees_changes_errors_and_watches(self):
        self.open({"limits": {"disk": "16Mi"}})
        subprocess.run(["sh", "-ec", TREE], cwd=self.dir, check=True, umask=0o022)
        for check in self.check_trees, self.check_changes, self.check_errors, self.check_watch:
            with self.subTest(check.__name__):
                check()

    def check_trees(self):
        original = snapshot(self.dir / "tree")
        for form in "gnu", "pax":
            packed = subprocess.check_output(["tar", "-c", f"--format={form}", "-C", self.dir / "tree", "."])
            self.done("PUT", f"/tmp/{form}", packed, op="tree")
        self.assertEqual(self.sh("diff -r --no-dereference /tmp/gnu /tmp/pax; stat -c %h /tmp/gnu/run"), "2\n")
        # A second copy replaces the first, in its read-only directory too.
        for _ in range(2):
            self.copy("tree", f"{self.id}:.")
        for source in "tree", "/tmp/pax":
            unpacked = self.dir / source.replace("/", "-").replace("tree", "by-tar")
            unpacked.mkdir()
            subprocess.run(["tar", "-xpC", unpacked], input=self.done("GET", source, op="tree"), check=True)
            self.assertEqual(snapshot(unpacked), original)
        self.copy(f"{self.id}:tree", "back")
        self.assertEqual(snapshot(self.dir / "back"), original)
        self.copy("tree/run", f"{self.id}:/tmp")
        self.copy(f"{self.id}:/tmp/run", "back/one")
        self.assertEqual(snapshot(self.dir / "back")["one"], original["run"])

        listed = {entry["path"]: entry for entry in self.done("GET", "tree", op="list", recursive="true")["entries"]}
        self.assertEqual(listed.keys(), original.keys())
        self.assertEqual((listed["link"]["type"], listed["link"]["link"]), ("link", "run"))
        followed = self.done("GET", "tree/link", op="stat", follow="true")
        self.assertEqual(followed | {"path": "run"}, listed["run"])
        self.assertEqual((followed["mode"], followed["mtime"], followed["bytes"]), (0o750, 1000000000.25, 10))
        self.assertEqual([entry["path"] for entry in self.done("GET", ".", op="list")["entries"]], ["tree"])

    def check_changes(self):
        self.done("POST", "a/b/c", op="mkdir", mode="0700")
        self.done("POST", "a/b", op="mkdir")
        self.sh("ln -s /tmp/gnu a/b/away; ln -s a via; for n in $(seq 600); do : >a/b/c/$n; done")
        self.done("POST", "via/b", op="rename", to="a/moved")
        self.assertEqual(self.sh("stat -c %a a/moved/c"), "700\n")
        self.done("DELETE", "via/", recursive="true")
        self.assert_refused(self.files("DELETE", "a"), 409, "conflict", "not empty")
        self.done("DELETE", "a", recursive="true")
        self.assert_refused(self.files("DELETE", ".", recursive="true"), 403, "not_permitted")
        self.assertEqual(self.sh("ls; ls /tmp/gnu/run"), "tree\n/tmp/gnu/run\n")
        changes = [(record["op"], record["path"], record.get("to")) for record in self.audit("file_change")]
        self.assertIn(("rename", "via/b", "a/moved"), changes)

    def check_errors(self):
        self.sh(": >closed; chmod 0 closed; mkfifo fifo; ln -s /proc/1/fd/0 channel")
        self.assertIn(b"agent", self.done("GET", "/etc/passwd"))
        link = {"type": tarfile.SYMTYPE, "linkname": "/tmp"}
        for method, path, body, query, status, code in (
            ("GET", "absent/f", None, {}, 404, "not_found"),
            ("GET", "tree", None, {}, 409, "is_directory"),
            ("GET", "tree/run", None, {"op": "list"}, 409, "not_directory"),
            ("GET", "closed", None, {}, 403, "not_permitted"),
            ("GET", "fifo", None, {}, 409, "conflict"),
            ("GET", "channel", None, {}, 403, "not_permitted"),
            ("GET", "/dev/stdin", None, {}, 403, "not_permitted"),
            ("GET", "../proc/self/maps", None, {}, 403, "not_permitted"),
            ("GET", "tree", None, {"op": "mkdir"}, 400, "invalid_request"),
            ("POST", "tree", None, {"op": "rename"}, 400, "invalid_request"),
            ("POST", "/usr/new", None, {"op": "mkdir"}, 403, "not_permitted"),
            ("PUT", "/usr/new", b"x", {}, 403, "not_permitted"),
            ("PUT", "full", tar_of(("f", bytes(17 << 20))), {"op": "tree"}, 409, "no_space"),
            ("PUT", "new", b"not a tar" * 100, {"op": "tree"}, 400, "invalid_request"),
            ("PUT", "new", tar_of(("cut", bytes(2000)))[:1024], {"op": "tree"}, 400, "invalid_request"),
            ("PUT", "new", tar_of(("../escaped", b"")), {"op": "tree"}, 400, "invalid_request"),
            ("PUT", "new", tar_of(("link", link), ("link/escaped", b"")), {"op": "tree"}, 409, "not_directory"),
        ):
            with self.subTest(method=method, path=path):
                self.assert_refused(self.files(method, path, body, **query), status, code)
        self.assertEqual(self.sh("find . /tmp -name escaped -o -name cut -o -path ./full/f -o -name '.runtier*'"), "")

    def check_watch(self):
        self.done("POST", "w/old", op="mkdir")
        url = f"{self.session}/files/w"
        with self.send("GET", url + "?op=watch&recursive=true").getresponse() as response:

            def await_event(event, path):
                for line in response:
                    check_against_api("GET", url, 200, "application/x-ndjson", change := json.loads(line))
                    self.assertNotIn("upload", change["path"])
                    if (change["event"], change["path"]) == (event, path):
                        return
                self.fail(f"no {event} for {path}")

            await_event("ready", ".")
            self.done("PUT", "w/put", b"x")
            await_event("created", "put")
            self.sh("mkdir -p w/old/a/b; : >w/old/a/b/f")
            await_event("created", "old/a/b/f")
            self.sh("mv w/old w/new")
            await_event("created", "new/a/b/f")
            self.sh("echo more >>w/new/a/b/f")
            await_event("modified", "new/a/b/f")
            self.done("DELETE", "w", recursive="true")
            await_event("removed", ".")
            self.assertEqual(response.read(), b"")
        with self.send("GET", f"{self.session}/files/.?op=watch").getresponse() as response:
            self.assertEqual(json.loads(response.readline())["event"], "ready")
            self.call("DELETE", self.session)
            self.assertEqual(json.loads(response.readline())["error"]["code"], "session_ended")


class FileOperationsOnGvisor(FileOperations):
    backend = "runsc"


class FileOperationsOnShim(FileOperations):
    backend = "shim"


class Bounds(FileTest):
    def test_secrets_links_stalls_and_floods(self):
        (self.dir / "key").write_text(SECRET)
        (self.dir / "key").chmod(0o600)
        self.open({"secrets": ["key"], "limits": {"memory": "32Mi"}}, secrets={"key": {"file": "key", "env": "KEY"}})
        self.sh(
            'mkdir -p t/"$KEY"; cd t; echo fine >fine; { head -c 2M /dev/zero; echo "$KEY"; } >late; : >"$KEY"/f;'
            'ln -s "$KEY" link; mkfifo fifo; head -c 2M /dev/zero >long; ln -s /tmp away'
        )
        self.assertNotIn(SECRET, json.dumps(self.done("GET", "t", op="list", recursive="true")))
        self.assertNotIn(SECRET.encode(), self.done("GET", "t", op="tree"))
        said = self.copy(f"{self.id}:t", "out", exit_code=1)
        self.assertRegex(said, r"not copied \(secret\): late")
        self.assertRegex(said, r"not copied \(special\): fifo")
        self.assertEqual(sorted(os.listdir(self.dir / "out")), ["away", "fine", "long"])

        # A link that an earlier copy left is not written through.
        (self.dir / "elsewhere").mkdir()
        (self.dir / "out/planted").symlink_to(self.dir / "elsewhere")
        self.sh("rm -r t; mkdir -p t/planted; : >t/planted/f")
        self.assertIn("symlink", self.copy(f"{self.id}:t/.", "out", exit_code=125))
        self.assertIn("symlink", self.copy(f"{self.id}:t/planted", "out", exit_code=125))
        self.assertEqual(os.listdir(self.dir / "elsewhere"), [])

        # A reader that stalls holds up nothing else, and finds out if the file changes meanwhile.
        self.sh("rm -r t; mkdir t; for n in 1 2 3; do head -c 3M /dev/zero >t/$n; done")
        with self.send("GET", f"{self.session}/files/t?op=tree").getresponse() as stalled:
            first = stalled.read(8192)
            self.sh("rm t/*")
            with tarfile.open(fileobj=io.BytesIO(first + stalled.read())) as archive:
                self.assertEqual({member.size for member in archive if member.isreg()}, {3 << 20})
        writer = "import os\nfd = os.open('t/busy', os.O_WRONLY | os.O_CREAT)\nos.ftruncate(fd, 8 << 20)\n"
        writer += "print(flush=True)\nwhile True: os.pwrite(fd, b'x', 0)"
        stream = self.stream(python(writer, limits={"timeout": "5m"}), self.session + "/run")
        stream.next()
        self.assertIn(409, (self.files("GET", "t/busy")[0] for _ in range(200)))
        self.sh("echo later >t/later")
        copies = (self.cli("session", "cp", f"{self.id}:t", f"changing{number}") for number in range(50))
        cut = next(copy for copy in copies if copy.returncode)
        self.assertEqual((cut.returncode, cut.stderr), (1, b"runtier: not copied (changed): busy\n"))
        self.assertEqual(
            {path.name: path.read_text() for path in (self.dir / cut.args[-1]).iterdir()}, {"later": "later\n"}
        )
        stream.close()

        # Unpacking is slower than sending, so the front still holds part of such a body when the client has sent all.
        for _ in range(3):
            self.done("PUT", "slow", tar_of(*((f"{number}", b"") for number in range(1500))), op="tree")

        self.call("POST", self.session + "/pause")
        flood = tar_of(*((f"many/{number}", b"x") for number in range(9000)))
        self.assert_refused(self.files("PUT", "/tmp/flood", flood, op="tree"), 409, "no_space", "room for only")
        self.done("DELETE", "/tmp/flood", recursive="true")
        self.assertEqual(self.sh("echo alive"), "alive\n")

    def test_the_advice_for_a_failed_write_fits_its_cause(self):
        self.open({"limits": {"disk": "8Mi"}})
        self.sh("mkdir -m 555 locked; head -c 7M /dev/zero >big")
        self.assert_refused(self.files("PUT", "locked/f", b"x"), 403, "not_permitted", "denied; change the permissions")
        self.assert_refused(self.files("PUT", "more", bytes(2 << 20)), 409, "no_space", "make room")

    def test_a_client_that_leaves_is_not_logged_as_a_fault_of_the_server(self):
        self.open()
        # It is too long to be read before the worker looks at its client, and too short to be sent as it comes.
        self.sh("head -c 1000K /dev/zero >f")
        (worker,) = self.named("runtier-worker")
        (front,) = self.named("runtier-front")

        def descriptors():
            found = set()
            for path in Path(f"/proc/{front}/fd").iterdir():
                with contextlib.suppress(OSError):
                    found.add(os.readlink(path))
            return found

        before = descriptors()
        os.kill(worker, signal.SIGSTOP)
        try:
            with contextlib.closing(self.send("GET", f"{self.session}/files/f")):
                until(lambda: len(descriptors() - before) >= 2, "the connection, and the socket for its reply")
            until(lambda: descriptors() <= before, "the end of both")
        finally:
            os.kill(worker, signal.SIGCONT)
        (line,) = until(lambda: self.events("file_read") + self.events("refused"), "the log's line")
        self.assertEqual((line["level"], line["error"]["code"]), ("info", "cancelled"))
