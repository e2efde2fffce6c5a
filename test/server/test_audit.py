"""What the audit log says of who asked, how it is listed, and how long it is kept."""

import hashlib
import http.client
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from serving import RUNTIER, shell, until
from test_sessions import SessionTest

CALLERS = [
    {"name": "team", "token_sha256": hashlib.sha256(b"sesame").hexdigest(), "roles": ["*"]},
    {"name": "local", "uid": 1001, "roles": ["*"]},
]
TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
TRUE = {"argv": ["true"]}


class AuditTest(SessionTest):
    def command(self, *arguments):
        done = self.cli(*arguments, "--state-dir", self.state, "--policy", "policy.json")
        self.assertEqual((done.returncode, done.stderr), (0, b""), done)
        return done.stdout.decode()

    def rows(self, *filters):
        return json.loads(self.command("audit", "list", "--rows", *filters))

    def verify(self):
        return json.loads(self.command("audit", "verify", "--json"))


class Origins(AuditTest):
    def over_tcp(self, body, token="sesame", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", int(self.events("tcp")[0]["port"]))
        connection.connect()
        self.peer = f"127.0.0.1:{connection.sock.getsockname()[1]}"
        headers = {"Authorization": f"Bearer {token}", **headers}
        return self.call("POST", "/v1/run", body, connection=connection, headers=headers)

    def test_the_log_and_the_approver_are_told_who_asks(self):
        ask = ["/bin/sh", "-c", 'cat >"$0"', str(self.dir / "question")]
        self.start({"approval": {"command": ask}}, callers=CALLERS, flags=["--listen", "127.0.0.1:0"])
        ids = {"traceparent": TRACEPARENT, "X-Request-Id": "req-7"}
        self.assertEqual(self.over_tcp({**TRUE, "labels": {"ticket": "é 7"}}, **ids)[0], 200)
        expected = {
            "caller": {"uid": None, "name": "team", "via": "tcp"},
            "peer": self.peer,
            "traceparent": TRACEPARENT,
            "request_id": "req-7",
            "labels": {"ticket": "é 7"},
        }
        question = json.loads((self.dir / "question").read_text())
        for told in question, *self.audit("approval"), *self.audit("decision"), *self.rows():
            self.assertEqual({key: told.get(key) for key in expected}, expected)

        self.over_tcp(TRUE, **{"traceparent": TRACEPARENT.upper(), "X-Request-Id": "x" * 129})
        self.assertEqual(self.audit("decision")[-1].keys() & expected.keys(), {"caller", "peer"})

    def test_unknown_callers_are_counted_in_a_few_records(self):
        self.start(callers=CALLERS, flags=["--listen", "127.0.0.1:0"])
        self.assert_refused(self.over_tcp(TRUE, "wrong"), 401, "unknown_caller")
        (record,) = until(lambda: self.audit("unknown_caller"), "the record")
        self.assertEqual((record["peer"], record["count"]), (self.peer, 1))
        self.assertEqual(self.events("refused")[-1]["peer"], self.peer)
        for _ in range(50):
            self.over_tcp(TRUE, "wrong")
        self.call("POST", "/v1/run", TRUE, uid=1002)
        self.stop()
        rows = self.rows("--status", "denied")
        self.assertEqual(sum(row["count"] for row in rows if "peer" in row), 51)
        self.assertEqual([row["uid"] for row in rows if "peer" not in row], [1002])
        self.assertLess(len(rows), 10)


class Labels(AuditTest):
    def test_a_sessions_labels_reach_its_jobs_and_outlast_a_restart(self):
        self.start()
        self.assertEqual(
            self.cli("session", "create", "--name", "a", "--label", "team=x", "--label", "n=1").returncode, 0
        )
        self.assertEqual(self.cli("run", "--session", "a", "--label", "n=2=3", "--", "true").returncode, 0)
        self.assertEqual(self.audit("decision")[-1]["labels"], {"team": "x", "n": "2=3"})
        self.assertIn("team=x,n=1", self.cli("session", "list").stdout.decode())
        before = self.call("PATCH", "/v1/sessions/a", {"expires_in": "1h"})[1]
        self.assertEqual(self.cli("session", "label", "a", "team=y").returncode, 0)
        self.stop()
        self.start()
        after = self.call("GET", "/v1/sessions/a")[1]
        self.assertEqual((after["labels"], after["expires_at"]), ({"team": "y"}, before["expires_at"]))
        self.output(TRUE, "/v1/sessions/a/run")
        fork = self.call("POST", "/v1/sessions/a/fork", {"labels": {"copy": ""}})[1]
        self.assertEqual(fork["labels"], {"team": "y", "copy": ""})
        self.assertEqual(self.call("PATCH", "/v1/sessions/a", {"labels": {}})[1]["labels"], {})
        self.assertEqual(
            [row["event"] for row in self.rows("--label", "team=y")],
            ["session_labels", "session_pause", "session_resume", "run", "session_start"],
        )

    def test_a_batch_that_is_refused_without_a_server_keeps_its_labels(self):
        self.write_policy()
        batch = json.dumps({"role": "absent", "labels": {"a": "b"}, "jobs": [TRUE]})
        command = [RUNTIER, "batch", "--policy", self.dir / "policy.json", "--state-dir", self.state, "-"]
        self.assertEqual(subprocess.run(command, input=batch, text=True, capture_output=True).returncode, 125)
        (row,) = self.rows("--label", "a=b")
        self.assertEqual((row["status"], row.get("code_sha256")), ("denied", None))

    def test_bad_labels_are_refused_and_change_nothing(self):
        self.start()
        session = self.create(labels={"a": "b"})
        for labels, part in (
            ({"a b": "c"}, "key"),
            ({"a": "b\nc=d"}, "one line"),
            ({"a": "x" * 257}, "256"),
            ({"a": 1}, "a string"),
            ({str(n): "" for n in range(17)}, "at most 16"),
            ({str(n): "x" * 256 for n in range(8)}, "2 KiB"),
        ):
            self.assert_refused(self.call("POST", "/v1/run", {**TRUE, "labels": labels}), 400, "invalid_request", part)
            self.assert_refused(self.call("PATCH", session, {"labels": labels}), 400, "invalid_request", part)
        self.assertEqual(self.call("GET", session)[1]["labels"], {"a": "b"})
        self.assertIn(b"write a=VALUE", self.cli("session", "create", "--label", "a").stderr)


class Listing(AuditTest):
    def test_a_run_is_one_row_and_each_filter_chooses_among_them(self):
        self.start(roles={"other": {}}, callers=CALLERS)
        first = self.run_job(shell("exit 3", labels={"note": 'a "b" \\', "oci": "exec"}), uid=1001)["id"]
        denied = self.call("POST", "/v1/run", {**TRUE, "role": "other", "tier": "absent", "labels": {"n": "1"}})[1][
            "id"
        ]
        batch = {"labels": {"n": "1", "eval": "a"}, "jobs": [TRUE, {**TRUE, "labels": {"n": "2"}}], "concurrency": 1}
        lines = self.cli("batch", "-", stdin=json.dumps(batch).encode()).stdout.splitlines()
        jobs = [json.loads(line)["id"] for line in lines]
        whole = until(lambda: self.audit("batch_end"), "the batch's end")[0]["id"]
        running = self.sleeper().id
        rows = self.rows()
        self.assertEqual(
            [(row["id"], row["event"], row["status"]) for row in rows],
            [
                (first, "run", "exited"),
                (denied, "run", "denied"),
                *((job, "run", "exited") for job in jobs),
                (whole, "batch", "done"),
                (running, "run", "unfinished"),
            ],
        )
        for filters, expected in (
            (["--caller", "loc*"], [first]),
            (["--role", "other", "--role", "absent"], [denied]),
            (["--status", "denied,unfinished"], [denied, running]),
            (["--label", "n=1"], [denied, jobs[0], whole]),
            (["--label", "n=2", "--label", "eval"], [jobs[1]]),
            (["--label", 'note=a "b" \\'], [first]),
            (["--until", rows[0]["time"]], [first]),
            (["--since", rows[0]["end"], "--caller", "local"], [first]),
            (["--since", "1h", "--status", "exited", "--last", "2"], jobs),
            (["--until", "1h"], []),
        ):
            self.assertEqual([row["id"] for row in self.rows(*filters)], expected, filters)
        _, row = self.command("audit", "list", "--caller", "local").splitlines()
        self.assertEqual(row.split()[1:8], [first, "run", "local", "job", "runc", "exited", "3"])
        records = json.loads(self.command("audit", "list", "--json", "--caller", "local"))
        self.assertEqual(records, [self.audit("decision")[0], self.audit("result")[0]])
        for bad in "--since=2026", "--since=2026-02-30", "--until=01/02/2026", "--status=ok", "--destination=http://a":
            self.assertEqual(self.cli("audit", "list", "--state-dir", self.state, bad).returncode, 125, bad)


class ReleasedLog(AuditTest):
    """The files in released_log are as the last release wrote them."""

    def test_it_lists_and_verifies_whole_and_can_be_continued(self):
        shutil.copytree(Path(__file__).parent / "released_log", self.state)
        self.state.chmod(0o700)
        self.write_policy()
        written = [json.loads(line) for file in sorted(self.state.iterdir()) for line in file.read_text().splitlines()]
        self.assertEqual(json.loads(self.command("audit", "list", "--json")), written)
        self.assertEqual((self.verify()["records"], self.verify()["head"]), (16, written[-1]["hash"]))
        self.assertEqual(
            [(row["event"], row["caller"]["name"], row["role"], row.get("status")) for row in self.rows()],
            [
                ("run", "root", "coder", "exited"),
                ("run", "root", "coder", "timeout"),
                ("run", "root", "absent", "denied"),
                ("run", "root", "deployer", "exited"),
                ("run", "ci", "fetcher", "exited"),
                ("session_start", "ci", "coder", None),
                ("run", "ci", "coder", "exited"),
                ("session_end", "ci", "coder", None),
            ],
        )
        for filters, count in (
            (["--destination", "*.TEST:443"], 1),
            (["--destination", "api.test"], 0),
            (["--since", "2026-12-31", "--until", "2026-12-31"], 8),
            (["--until", "2026-12-30"], 0),
            (["--since", "2026-12-31T07:05:21+01:30"], 4),
            (["--until", "2026-12-31 05:35:20.5"], 2),
        ):
            self.assertEqual(len(self.rows(*filters)), count, filters)
        self.start()
        self.output(TRUE)
        self.command("audit", "verify", "--head", written[-1]["hash"])


class Retention(AuditTest):
    def test_old_files_and_copies_go_and_the_chain_still_verifies(self):
        role, rotation = {"keep": ["code", "output"]}, {"rotate_at": "4Ki"}
        self.start(role, audit=rotation)
        old, *young = (self.run_job(shell("echo kept"))["id"] for _ in range(6))
        for path in self.state / "kept" / old, *(self.state / "kept" / old).iterdir():
            os.utime(path, (0, time.time() - 7200))
        self.command("gc")
        self.assertEqual(len(os.listdir(self.state / "kept")), 6)

        self.write_policy(role, audit=rotation, server={"retention": {"audit": "1h", "kept": "1h"}})
        totals = json.loads(self.command("gc", "--json"))
        self.assertEqual((totals["audit_files"], totals["kept_runs"], self.verify()["first_seq"]), (0, 1, 1))
        self.assertCountEqual(os.listdir(self.state / "kept"), young)

        self.reload(role, audit=rotation, server={"retention": {"audit": "100ms"}})
        until(lambda: not list(self.state.glob("audit-*")), "the end of every earlier file")
        self.reload(role)
        last = self.run_job(TRUE)["id"]
        self.stop()
        verdict = self.verify()
        self.assertTrue(verdict["ok"] and verdict["begins_by_retention"] and verdict["first_seq"] > 6, verdict)
        self.assertEqual(self.rows("--status", "exited")[-1]["id"], last)
        self.assertCountEqual(os.listdir(self.state / "kept"), [*young, last])
