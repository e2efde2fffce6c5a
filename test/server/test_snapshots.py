"""Copies of a session's files."""

import os
import select
import signal
from pathlib import Path

from serving import descendants_of, python, shell, until
from test_lasting import MIB, StoredTest

STOP_GRACE_SECONDS = 5
# At any one moment, the second file is equal to the first or one behind it.
COUNT_UP = """import os
for n in range(10**9):
    for name in "first", "~/second":
        path = os.path.expanduser(name)
        open(path + ".new", "w").write(str(n)); os.rename(path + ".new", path)"""


class SnapshotTest(StoredTest):
    def snapshot(self, session, **options):
        status, snapshot = self.call("POST", session + "/snapshots", **options)
        self.assertEqual(status, 200, snapshot)
        return snapshot["id"]

    def fork(self, session, **changes):
        status, fork = self.call("POST", session + "/fork", changes)
        self.assertEqual((status, fork.get("created")), (200, True), fork)
        return f"/v1/sessions/{fork['id']}"


class Copies(SnapshotTest):
    def test_a_copy_is_of_one_moment_and_its_source_goes_on(self):
        self.start()
        source = self.create(keep_variables=True)
        self.output(python("x = 1; open('big', 'wb').write(b'x' * (20 << 20))"), source + "/run")
        self.call("POST", source + "/processes", python(COUNT_UP))
        until(lambda: self.call("GET", source + "/files//home/agent/second")[0] == 200, "the count")
        snapshot = self.snapshot(source)
        copies = [self.fork(source), self.create(snapshot=snapshot), self.create(snapshot=snapshot)]
        counts = []
        for copy in copies:
            result = self.run_job(shell("wc -c <big; cat first; echo; cat ~/second; rm big"), copy + "/run")
            size, first, second = map(int, result["stdout"].split())
            self.assertEqual((size, first - second in (0, 1), result["state_lost"]), (20 * MIB, True, False))
            counts.append(first)
        self.assertEqual(counts[1], counts[2])
        self.assertEqual(
            self.output(python("import os; print(x, os.path.getsize('big') >> 20)"), source + "/run"), "1 20\n"
        )
        self.assertEqual(self.call("GET", source + "/processes")[1]["processes"][0]["state"], "running")


class CopiesOnGvisor(Copies):
    backend = "runsc"


class Rules(SnapshotTest):
    def test_a_snapshot_is_its_callers_and_outlasts_its_session_and_the_server(self):
        policy = {
            "callers": [{"name": "a", "uid": 1001, "roles": ["job"]}],
            "server": {"sessions": {"stored_per_caller": 2}},
        }
        self.start(**policy)
        session = self.create(uid=1001)
        self.output(shell("echo kept >f"), session + "/run", uid=1001)
        self.pause(session, uid=1001)
        snapshot, second = self.snapshot(session, uid=1001), self.snapshot(session, uid=1001)
        self.assert_refused(self.call("POST", session + "/snapshots", uid=1001), 429, "busy", "stored_per_caller")
        self.assertEqual(self.state_of(session, uid=1001), "paused")
        self.assertEqual(self.call("GET", "/v1/snapshots"), (200, {"snapshots": []}))
        for method, path, body in (
            ("POST", "/v1/sessions", {"snapshot": snapshot}),
            ("POST", "/v1/sessions", {"snapshot": f"../sessions/{session.split('/')[-1]}"}),
            ("POST", session + "/fork", {}),
            ("POST", session + "/snapshots", None),
        ):
            self.assert_refused(self.call(method, path, body), 404, "not_found")
        for path in session, f"/v1/snapshots/{second}":
            self.assertEqual(self.call("DELETE", path, uid=1001)[0], 200)
        self.process.kill()
        self.process.wait()
        self.start(**policy)

        (listed,) = self.call("GET", "/v1/snapshots", uid=1001)[1]["snapshots"]
        self.assertEqual((listed["id"], listed["session"]), (snapshot, session.split("/")[-1]))
        copy = self.create(uid=1001, snapshot=snapshot)
        self.assertEqual(self.call("DELETE", f"/v1/snapshots/{snapshot}", uid=1001)[0], 200)
        self.assertEqual(list(self.state.glob("volumes/snapshots/*")), [])
        self.pause(copy, uid=1001)
        self.assert_resumed(copy, "cat f", "kept\n", uid=1001)
        for event in "snapshot_create", "snapshot_delete":
            self.assertEqual(
                {(each["id"], each["caller"]["name"]) for each in self.audit(event)}, {(snapshot, "a"), (second, "a")}
            )
        self.assertEqual(self.audit("session_start")[-1]["snapshot"], snapshot)

    def test_files_never_go_to_a_role_without_what_they_may_have_come_from(self):
        (self.dir / "data").mkdir()
        (self.dir / "secret").write_text("a-secret-value")
        has = {
            "secrets": {"secrets": ["key"]},
            "network": {"network": ["a.test:80"]},
            "mounts": {"mounts": [{"source": str(self.dir / "data"), "path": "/data"}]},
        }
        roles = {
            **has,
            "all": {**has["secrets"], **has["mounts"], "network": ["*.test:80"]},
            "memory": {"workspace": "memory"},
        }
        policy = {"secrets": {"key": {"file": "secret", "env": "KEY"}}}
        self.start(roles=roles, **policy)
        for role, code in ("secrets", "secret_denied"), ("network", "network_denied"), ("mounts", "role_denied"):
            source = self.create(role=role)
            self.assert_refused(
                self.call("POST", source + "/fork", {"role": "job"}), 403, code, "these files come from"
            )
            # Neither a copy that asks for none of it, nor the loss of it in a reload, makes the files forget.
            modest = self.fork(source, secrets=[], network=[])
            snapshot = self.snapshot(modest)
            self.assert_refused(self.call("POST", "/v1/sessions", {"snapshot": snapshot, "role": "job"}), 403, code)
            self.call("DELETE", self.create(snapshot=snapshot, role="all"))
            self.reload(roles={**roles, role: {}}, **policy)
            self.output(shell("true"), source + "/run")
            self.assert_refused(self.call("POST", source + "/fork", {"role": "job"}), 403, code)
            self.reload(roles=roles, **policy)
        self.fork(self.create(role="all", secrets=[], network=[]), role="mounts")
        self.assert_refused(
            self.call("POST", self.create() + "/fork", {"role": "memory"}), 403, "role_denied", "on disk"
        )

    def test_a_fork_has_its_sources_settings_unless_it_asks_for_others(self):
        self.start()
        source = self.create(name="a", keep_variables=True, limits={"disk": "8Mi", "pids": 50})
        self.output(shell("head -c 6M /dev/zero >f"), source + "/run")
        larger = self.fork(source, name="b", limits={"disk": "200Mi"})
        fork = self.call("GET", "/v1/sessions/b")[1]
        self.assertEqual((fork["keep_variables"], fork["limits"]["pids"]), (True, 50))
        self.assertEqual(self.output(shell("fallocate -l 190M g; wc -c <f"), larger + "/run"), f"{6 * MIB}\n")
        self.assert_refused(
            self.call("POST", source + "/fork", {"limits": {"disk": "4Mi"}}), 403, "limit_denied", "files take"
        )
        self.assert_refused(self.call("POST", larger + "/fork", {"name": "b"}), 409, "conflict")
        self.assertFalse(self.call("POST", source + "/fork", {"name": "b", "limits": {"disk": "200Mi"}})[1]["created"])
        self.assertEqual(self.audit("session_start")[1]["forked_from"], source.split("/")[-1])
        until(lambda: not list(self.state.glob("volumes/tmp/*")), "the clearing of the refused copy")

    def test_a_copy_of_a_writable_root_runs_on_the_image_that_it_was_written_over(self):
        self.import_image("old")
        self.start({"image": "small", "writable_root": True}, roles={"fixed": {"image": "small"}, "host": {}})
        source = self.create()
        self.output(shell("echo added >/added"), source + "/run")
        snapshot = self.snapshot(source)
        self.call("DELETE", source)
        self.import_image("new")
        self.runtier("image", "gc")
        self.assertEqual(
            self.output(shell("cat /added /version"), self.create(snapshot=snapshot) + "/run"), "added\nold"
        )
        self.assert_refused(
            self.call("POST", "/v1/sessions", {"snapshot": snapshot, "role": "fixed"}),
            403,
            "role_denied",
            "writable root",
        )

    def stop_a_copy(self, session, own_worker):
        """Returns the request and its worker, which has been stopped while the session's volume is frozen."""
        while True:
            until(lambda: self.named("runtier-worker") == [own_worker], "the end of the other workers")
            copying = self.send("POST", session + "/snapshots")
            # The copy's file appears once the volume is frozen.
            until(lambda: list(self.state.glob("volumes/*/*/*/*/volume")), "the copy")
            (worker,) = set(self.named("runtier-worker")) - {own_worker}
            os.kill(worker, signal.SIGSTOP)
            until(lambda pid=worker: ") T " in Path(f"/proc/{pid}/stat").read_text(), "its stop")
            if self.volume(session).with_name("frozen").exists():
                return copying, worker
            os.kill(worker, signal.SIGCONT)
            self.call("DELETE", "/v1/snapshots/" + self.receive(copying, path=session + "/snapshots")[1]["id"])

    def test_a_job_that_times_out_during_a_long_copy_costs_only_itself(self):
        self.start()
        session = self.create()
        self.output(shell("head -c 150M /dev/urandom >f; sleep 500 &"), session + "/run")
        copying, worker = self.stop_a_copy(session, *self.named("runtier-worker"))
        writing = self.send("POST", session + "/run", shell("echo x >g", limits={"timeout": "100ms"}))
        self.assertEqual(select.select([writing.sock], [], [], STOP_GRACE_SECONDS + 1)[0], [])
        os.kill(worker, signal.SIGCONT)
        self.assertEqual(self.receive(copying, path=session + "/snapshots")[0], 200)
        self.assertFalse(self.receive(writing)[1]["state_lost"])
        self.assertTrue(self.call("GET", session)[1]["usage"]["has_processes"])

    def test_a_session_is_thawed_when_the_copy_is_killed(self):
        self.start()
        session = self.create()
        self.output(shell("head -c 150M /dev/urandom >f; sleep 500 &"), session + "/run")
        (own,), mark = self.named("runtier-worker"), self.volume(session).with_name("frozen")
        for with_guard in False, True:
            copying, worker = self.stop_a_copy(session, own)
            for victim in *(descendants_of(worker) if with_guard else ()), worker:
                os.kill(victim, signal.SIGKILL)
            copying.close()
            self.assertEqual(self.output(shell("echo on >g; cat g"), session + "/run"), "on\n")
            until(lambda: not mark.exists(), "the mark's removal")
            until(
                lambda: self.runtier("gc").returncode == 0 and not list(self.state.glob("volumes/tmp/*")),
                "the clearing",
            )
        self.assertEqual(self.call("GET", "/v1/snapshots")[1], {"snapshots": []})
