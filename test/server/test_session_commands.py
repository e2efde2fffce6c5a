"""`runtier session` and `runtier snapshot` on sessions that last, and the expiry that a caller can set."""

import io
import json
import subprocess
import tarfile
from datetime import UTC, datetime

from serving import RUNTIER, until
from test_lasting import StoredTest


class Commands(StoredTest):
    def done(self, *arguments, stdin=b""):
        done = self.cli(*arguments, stdin=stdin)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.decode().removesuffix("\n")

    def refused(self, words, *arguments, stdin=b""):
        done = self.cli(*arguments, stdin=stdin)
        self.assertEqual((done.returncode, done.stdout), (125, b""), done.stderr)
        self.assertIn(words, done.stderr.decode())

    def sh(self, session, code):
        return self.done("run", "--session", session, "--", "sh", "-c", code)

    def test_pausing_and_copying(self):
        self.start()
        create = "session", "create", "--name", "a", "--keep-variables", "--memory", "64Mi"
        source = self.done(*create)
        joined = self.cli(*create)
        self.assertEqual(joined.stdout.decode(), source + "\n")
        self.assertIn(b"no new one was made", joined.stderr)
        self.sh("a", "echo 1 >f")
        self.done("session", "pause", "a")
        self.assertRegex(self.done("session", "list"), rf"STATE.*\n{source} +a .* paused ")
        self.refused("--memory is for `session create`", "session", "resume", "a", "--memory", "1Gi")
        self.assertEqual(json.loads(self.done("session", "resume", "a", "--json"))["state"], "running")

        snapshot = self.done("session", "snapshot", "a")
        self.sh("a", "echo 2 >f")
        self.done("session", "fork", "a", "--name", "b", "--pids", "20")
        fork = json.loads(self.done("session", "inspect", "b"))
        self.assertEqual(
            (fork["keep_variables"], fork["limits"]["memory_bytes"], fork["limits"]["pids"]), (True, 64 << 20, 20)
        )
        self.done("session", "rm", "a")
        self.assertEqual(self.sh("b", "cat f"), "2")
        self.assertEqual(self.sh(self.done("session", "create", "--snapshot", snapshot), "cat f"), "1")

        self.assertRegex(self.done("snapshot", "list"), rf"\n{snapshot}  {source}  job ")
        self.done("snapshot", "rm", snapshot)
        self.assertEqual(json.loads(self.done("snapshot", "list", "--json")), {"snapshots": []})
        self.refused("no snapshot", "session", "create", "--snapshot", snapshot)
        self.refused("snapshot rm ID", "snapshot", "rm")
        self.refused("session fork ID", "session", "fork")
        for command in ("run", "--session", "a", "--", "true"), ("session", "fork", "a"), ("session", "cp", "a:f", "-"):
            self.refused("has ended, and its files and variables are lost: its caller ended it", *command)

    def test_an_expiry_stays_within_the_lifetime_and_outlasts_the_server(self):
        policy = {"server": {"sessions": {"lifetime": "2h"}}, "callers": [{"name": "a", "uid": 1001, "roles": ["job"]}]}
        self.start(**policy)
        session = self.create(name="s")
        latest = self.call("GET", session)[1]["expires_at"]
        self.assert_refused(self.call("PATCH", session, {"expires_in": "3h"}), 403, "limit_denied", "lifetime")
        self.assert_refused(self.call("PATCH", session, {"expires_in": "1s"}, uid=1001), 404, "not_found")
        for body in {}, {"expires_in": None}, {"expires_in": 0}, {"expires_in": "soon"}, {"expires": 1}, b"[]", b"":
            self.assert_refused(self.call("PATCH", session, body), 400, "invalid_request")
        chosen = self.done("session", "expire", "s", "1h")
        self.assertAlmostEqual((datetime.fromisoformat(chosen) - datetime.now(UTC)).total_seconds(), 3600, delta=300)
        (record,) = self.audit("session_expiry")
        self.assertEqual((record["id"], record["caller"]["uid"]), (session.split("/")[-1], 0))
        self.assertAlmostEqual(record["expires_ms"] / 1000, datetime.fromisoformat(chosen).timestamp(), delta=1)
        self.process.kill()
        self.process.wait()
        self.start(**policy)
        self.assertEqual(self.call("GET", session)[1]["expires_at"], chosen)
        self.assertEqual(self.done("session", "expire", "s", "max"), latest)
        self.assertEqual(self.call("PATCH", session, {"expires_in": "100ms"})[0], 200)
        until(lambda: not self.volume(session).exists(), "the deletion")
        self.refused("the expiry that its caller set", "session", "expire", "s", "1h")

    def test_cp_uses_stdin_and_stdout(self):
        self.start()
        self.create(name="s")
        data = bytes(range(256)) * 6000
        self.done("session", "cp", "-", "s:d/f", stdin=data)
        self.assertEqual(self.cli("session", "cp", "s:d/f", "-").stdout, data)
        head = '"$0" session cp --socket "$1" s:d/f - | head -c 1'
        early = subprocess.run(["sh", "-c", head, RUNTIER, self.socket], capture_output=True)
        self.assertEqual((early.stdout, early.stderr), (data[:1], b""))
        self.sh("s", "mkfifo d/fifo")
        tree = self.cli("session", "cp", "s:d", "-")
        self.assertEqual((tree.returncode, tree.stderr), (1, b"runtier: not copied (special): fifo\n"))
        with tarfile.open(fileobj=io.BytesIO(tree.stdout)) as archive:
            self.assertEqual(archive.extractfile("f").read(), data)
        self.done("session", "cp", "-", "s:copy/", stdin=tree.stdout)
        self.sh("s", "cmp d/f copy/f")
        self.refused("not a tar", "session", "cp", "-", "s:d", stdin=b"text")
        self.assertIn(b"both need stdout", self.cli("session", "cp", "s:d/f", "-", "--json").stdout)
        self.assertFalse((self.dir / "-").exists())

    def test_run_shows_a_notebooks_value(self):
        self.start()
        self.create(name="s", keep_variables=True)
        run = "run", "--session", "s", "--lang", "py"
        self.assertEqual(self.done(*run, "-c", "print(end='a'); display([1]); 6 * 7"), "a\n[1]\n42")
        self.assertEqual(self.done(*run, "-c", "6 * 7;"), "")
        self.assertEqual(json.loads(self.done(*run, "--json", "-c", "6 * 7"))["stdout"], "")
