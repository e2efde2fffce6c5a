"""What a new policy, or a secret's new value, does to a session."""

import json
import shutil
import subprocess

from serving import CLASSES, RUNTIER, python, shell, until
from test_sessions import SessionTest

NO_MKDIR = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}],
}


class Reload(SessionTest):
    def setUp(self):
        super().setUp()
        for name in "data", "other":
            (self.dir / name).mkdir()
        (self.dir / "secret").write_text("first-value")
        (self.dir / "no-mkdir.json").write_text(json.dumps(NO_MKDIR))
        self.mount = {"source": str(self.dir / "data"), "path": "/data"}
        self.secrets = {"key": {"file": "secret", "env": "KEY"}}

    def test_a_session_outlasts_all_that_takes_nothing_from_it(self):
        role = {"mounts": [self.mount], "secrets": ["key"]}
        self.start(role, secrets=self.secrets)
        run = self.create(keep_variables=True) + "/run"
        self.output(python("x = 1"), run)
        renamed = {"new": {**CLASSES["runc"], "start_timeout": "4m"}}
        for change, rest in (
            ({}, {"hosts": {"a.test": "192.0.2.1"}}),
            ({}, {"languages": {"awk": {"command": ["awk", "-f"], "extension": "awk"}}}),
            ({}, {"audit": {"rotate_at": "10Mi"}}),
            ({}, {"escalate": [{"when": {"network": True}, "tier": "high"}]}),
            ({"limits": {"memory": "64Mi", "pids": 9}, "pool": {"size": 1}}, {}),
            ({"network": ["a.test:80"]}, {}),
            ({"mounts": [self.mount, {"source": str(self.dir / "other"), "path": "/other"}]}, {}),
            ({"tier": "only"}, {"runtime_classes": renamed, "tiers": [{"name": "only", "runtime_classes": ["new"]}]}),
            ({}, {}),
        ):
            self.reload({**role, **change}, secrets=self.secrets, **rest)
            self.assertEqual(self.output(python("print(x)"), run), "1\n", (change, rest))
            (session,) = self.call("GET", "/v1/sessions")[1]["sessions"]
            self.assertEqual((session["mounts"], session["network"], session["limits"]["pids"]), (["/data"], [], 128))

    def test_a_sandbox_ends_if_it_has_what_is_no_longer_allowed(self):
        role = {"mounts": [self.mount], "secrets": ["key"], "network": ["a.test:80"], "workspace": "memory"}
        policy = {"secrets": self.secrets, "callers": [{"name": "a", "uid": 1001, "roles": ["job"]}]}
        routed = {"key": {"file": "secret", "route": {"url": "https://a.test", "env": "KEY"}}}
        (self.dir / "data/key").write_text("in-sight")
        flagged = {"class": {"backend": "runc", "args": ["--debug"]}, "gvisor": {"backend": "runsc"}}
        self.start(role, **policy)
        for reason, change, rest in (
            ("its caller", {}, {"callers": []}),
            ("approval", {"approval": "terminal"}, {}),
            ("tier", {"tier": "high"}, {}),
            ("tier", {}, {"escalate": [{"when": {"secrets": True}, "tier": "high"}]}),
            ("tier", {}, {"runtime_classes": flagged}),
            ("image", {"image": "other"}, {}),
            ("limits.memory", {"max_limits": {"memory": "256Mi"}}, {}),
            ("network", {"network": ["a.test:443"]}, {}),
            ("secrets", {"secrets": []}, {}),
            ("has become a route", {}, {"secrets": routed}),
            ("could see the secret", {}, {"secrets": {**self.secrets, "new": {"file": "data/key", "env": "NEW"}}}),
            ("mounts", {"mounts": [{**self.mount, "source": str(self.dir / "other")}]}, {}),
            ("seccomp", {"seccomp": "no-mkdir.json"}, {}),
        ):
            run = self.create(uid=1001, keep_variables=True) + "/run"
            self.reload({**role, **change}, **{**policy, **rest})
            self.reload(role, **policy)
            self.assert_refused(self.call("POST", run, shell(""), uid=1001), 410, "session_ended", reason)

    def test_only_the_session_that_has_it_is_paused(self):
        self.start({"secrets": ["key"]}, secrets=self.secrets, roles={"other": {}})
        modest, gone = self.create(secrets=[], limits={"memory": "64Mi"}), self.create(role="other")
        running = self.sleeper(self.create() + "/run")
        self.reload({"max_limits": {"memory": "64Mi"}})
        self.assertEqual(running.result()["status"], "cancelled")
        self.assert_refused(self.call("POST", gone + "/run", shell("")), 403, "role_denied", "no role other")
        self.assertEqual(self.output(shell("echo on"), modest + "/run"), "on\n")

    def import_image(self, version):
        (self.dir / "root/bin").mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("busybox"), self.dir / "root/bin")
        (self.dir / "root/version").write_text(version)
        command = [RUNTIER, "--state-dir", self.state, "image", "import", "--json", "small", self.dir / "root"]
        return json.loads(subprocess.run(command, input=b"", capture_output=True, check=True).stdout)["digest"]

    def test_an_image_is_judged_as_the_one_that_the_session_has(self):
        old = self.import_image("old")
        self.start({"image": "small", "writable_root": True})
        run, version = self.create() + "/run", {"argv": ["/bin/busybox", "cat", "/version"]}
        new = self.import_image("new")
        for image in "small", old:
            self.reload({"image": image, "writable_root": True})
            self.assertEqual(self.output(version, run), "old")
        self.reload({"image": new, "writable_root": True})
        self.assert_refused(self.call("POST", run, version), 403, "image_denied")
        run = self.create() + "/run"
        self.reload({"image": new})
        self.assertIn("writable_root", self.events("session_paused")[-1]["message"])
        self.assertEqual(self.output(version, run), "new")

    def test_later_jobs_are_decided_under_the_new_policy(self):
        self.start()
        session = self.create(name="work", limits={"timeout": "20m"})
        run = session + "/run"
        running = self.sleeper(run)
        self.reload(
            {"max_limits": {"timeout": "2m"}, "limits": {"output": 5, "pids": 9}, "seccomp": "no-mkdir.json"},
            languages={"text": {"command": ["cat"], "extension": "txt"}},
            escalate=[{"when": {"language": "python"}, "tier": "high"}],
        )
        self.assertEqual(self.call("DELETE", f"/v1/runs/{running.id}")[0], 200)
        self.assertFalse(running.result()["state_lost"])

        result = self.run_job({"language": "text", "code": "a new language"}, run)
        self.assertEqual((result["stdout"], result["limits"]["timeout_ms"]), ("a new", 120000))
        self.assertIn(self.events("reloaded")[0]["policy_sha256"], json.dumps(self.audit("decision")[-1]))
        self.assertEqual(self.run_job({"argv": ["mkdir", "d"]}, run)["exit_code"], 1)
        self.assert_refused(self.call("POST", run, shell("", limits={"timeout": "3m"})), 403, "limit_denied")
        self.assert_refused(self.call("POST", run, python("")), 403, "tier_denied")
        self.assertIn("text", self.call("GET", "/v1/sessions")[1]["sessions"][0]["languages"])
        self.assertEqual(self.create(name="work", limits={"timeout": "2m", "pids": 128}), session)

    def test_the_request_that_created_a_session_still_gives_it(self):
        self.start()
        session = self.create(name="work")
        self.reload({"limits": {"pids": 9}})
        self.assertEqual(self.create(name="work"), session)
        self.assert_refused(self.call("POST", "/v1/sessions", {"name": "work", "limits": {"pids": 8}}), 409, "conflict")

    def test_new_lifetimes_apply_to_an_idle_session(self):
        self.start()
        self.create()
        self.reload(server={"sessions": {"idle_timeout": "1ms"}})
        self.assertIn("idle_timeout", until(lambda: self.events("session_paused"), "its pause")[0]["message"])

    def test_a_creation_that_waits_through_a_reload_gets_the_new_terms(self):
        self.start({"mounts": [self.mount]}, server={"concurrency": 1})
        running = self.sleeper()
        waiting = self.send("POST", "/v1/sessions", {})
        until(lambda: self.metric("queued"), "its wait")
        self.reload(server={"concurrency": 1})
        running.close()
        session = self.receive(waiting, path="/v1/sessions")[1]
        self.reload()
        self.assertTrue(session.pop("created"))
        self.assertEqual((session["mounts"], self.call("GET", "/v1/sessions")[1]), ([], {"sessions": [session]}))

    def test_the_next_job_gets_a_new_secret_and_the_old_one_stays_masked(self):
        self.start({"secrets": ["key"]}, secrets=self.secrets)
        session = self.create(keep_variables=True)
        run = session + "/run"
        self.output(python("import os; old = os.environ['KEY']; print(old, file=open('f', 'w'))"), run)
        show = python("new = os.environ['KEY']; print(old, new, new[::-1])")

        (self.dir / "secret").write_text("second")
        self.assertEqual(self.output(show, run), "*********** ****** dnoces\n")
        self.assertEqual(self.output(shell("echo $KEY | rev; cat f"), run), "dnoces\n***********\n")
        self.assertEqual(self.run_job(shell("", collect=["f"]), run)["files"], [])

        shutil.move(self.dir / "secret", self.dir / "moved")
        self.assert_refused(self.call("POST", run, show), 500, "secret_unavailable")
        (self.dir / "moved").write_text("third!")
        self.reload({"secrets": ["key"]}, secrets={"key": {"file": "moved", "env": "KEY"}})
        self.assertEqual(self.output(show, run), "*********** ****** !driht\n")
