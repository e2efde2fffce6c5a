"""One sandbox across jobs."""

import json
import os
import random

from serving import ServerTest, python, shell, until

OTHERS = "import os; print(sum(name.isdigit() for name in os.listdir('/proc')))"


class SessionTest(ServerTest):
    def create(self, uid=0, headers=None, **terms):
        status, session = self.call("POST", "/v1/sessions", terms, uid=uid, headers=headers)
        self.assertEqual(status, 200, session)
        return f"/v1/sessions/{session['id']}"


class Sessions(SessionTest):
    def test_the_workspace_outlasts_a_timeout_and_a_cancel(self):
        self.start()
        run = self.create() + "/run"
        late = self.run_job(shell("echo one >log; setsid sleep 500 & sleep 500", limits={"timeout": "3s"}), run)
        self.assertEqual((late["status"], late["state_lost"]), ("timeout", False))
        stream = self.sleeper(run)
        self.assertEqual(self.call("DELETE", f"/v1/runs/{stream.id}")[0], 200)
        self.assertEqual(stream.result()["status"], "cancelled")
        self.sleeper(run).close()
        self.assertEqual(self.output({"argv": ["true"], "stdin": "unread" * 200000}, run), "")
        self.assertEqual(self.output(python(OTHERS + "; print(open('log').read())"), run), "2\none\n\n")

    def test_variables_last_and_their_loss_is_reported(self):
        self.start()
        run = self.create(keep_variables=True) + "/run"
        self.output(
            python("import os, subprocess, sys\ndef fail(): 1 / 0\nx = 41; subprocess.Popen(['sleep', '500'])"), run
        )
        self.assertEqual(
            self.output(shell("cat /proc/[0-9]*/cmdline | grep -c 's[l]eep'; echo 'y = 1' >m.py"), run), "1\n"
        )
        request = python(
            "import m; print(x + m.y, sys.argv, input(), os.environ['A'])", args=["b"], stdin="c\n", env={"A": "d"}
        )
        self.assertEqual(self.output(request, run), "42 ['/dev/job/runtier_job.py', 'b'] c d\n")
        failed = self.run_job(python("print('A' in os.environ)\nfail()"), run)
        self.assertEqual((failed["stdout"], failed["exit_code"], failed["state_lost"]), ("False\n", 1, False))
        self.assertRegex(
            failed["stderr"], r'(?s)^Traceback[^\n]*\n  File "<job 3>".*def fail\(\): 1 / 0.*ZeroDivisionError'
        )
        self.assertEqual(self.run_job(python("sys.exit(7)"), run)["exit_code"], 7)
        self.assertFalse(self.run_job(shell("sleep 500", limits={"timeout": "200ms"}), run)["state_lost"])
        self.assertEqual(self.output(python("print(x)"), run), "41\n")

        for ending in python("import os; os.kill(os.getpid(), 9)"), python("import os; os._exit(3)"):
            self.output(python("x = 1"), run)
            self.assertTrue(self.run_job(ending, run)["state_lost"], ending)
            self.assertEqual(self.output(python("import m; print('x' in globals())"), run), "False\n")

    def test_the_job_that_kills_the_interpreter_is_the_one_that_reports_it(self):
        """The interpreter's death races with the job's end, and its threads make it die slowly."""
        self.start()
        run = self.create(keep_variables=True) + "/run"
        threads = "import _thread, time\nfor _ in range(20): _thread.start_new_thread(time.sleep, (500,))"
        for _ in range(10):
            result = self.run_job(python(f"print('time' in globals())\n{threads}"), run)
            self.assertEqual((result["stdout"], result["state_lost"]), ("False\n", False))
            self.assertTrue(self.run_job(shell("kill -9 -1"), run)["state_lost"])

    def test_files_stream_in_and_out(self):
        self.start()
        session = self.create(limits={"disk": "8Mi"})
        data = random.Random(1).randbytes(5 << 20)
        path = session + "/files/a%20dir/%5Bx%5D*.bin"
        self.assertEqual(
            self.call("PUT", path, iter([data[:100], data[100:]])),
            (200, {"path": "a dir/[x]*.bin", "bytes": len(data)}),
        )
        self.assertEqual(
            self.output(shell("cat a*/* | wc -c; ln -s /etc/passwd link; : >empty"), session + "/run"), "5242880\n"
        )
        self.assert_refused(self.call("PUT", path, b"x" * (4 << 20)), 409, "no_space", "No space")
        self.assert_refused(self.call("PUT", path, b"x" * (9 << 20)), 413, "too_large")
        self.send("PUT", path, b"half", headers={"Content-Length": "100000"}).close()
        self.assertEqual(self.call("GET", path), (200, data))
        self.assertEqual(self.call("GET", session + "/files/empty"), (200, b""))
        self.send("GET", path).close()
        self.assert_refused(self.call("GET", f"{session}/files/absent"), 404, "not_found")
        self.assertIn(b"agent", self.call("GET", f"{session}/files/link")[1])
        for name in "../x", "%2e%2e/x", "/etc/x":
            self.assert_refused(self.call("PUT", f"{session}/files/{name}", b"x"), 403, "not_permitted")
        self.assert_refused(self.call("PUT", f"{session}/files/a%00b", b"x"), 400, "invalid_request")
        self.assertEqual(self.output(shell("ls -A a*"), session + "/run"), "[x]*.bin\n")

    def test_running_out_of_memory_ends_one_whose_files_are_in_memory(self):
        self.start({"workspace": "memory"})
        run = self.create(limits={"memory": "64Mi"}) + "/run"
        self.output(shell("head -c 40M /dev/zero >one"), run)
        result = self.run_job(shell("head -c 50M /dev/zero >two"), run)
        self.assertEqual((result["status"], result["state_lost"]), ("out_of_memory", True))
        reply = self.call("POST", run, shell("true"))
        self.assert_refused(reply, 410, "session_ended", "out of memory")
        self.assertTrue(reply[1]["state_lost"])


class SessionsOnGvisor(Sessions):
    backend = "runsc"


class SessionsOnShim(Sessions):
    backend = "shim"


class Rules(SessionTest):
    def test_a_job_may_set_only_its_timeout_and_output(self):
        self.start(roles={"other": {}}, escalate=[{"when": {"language": "javascript"}, "tier": "high"}])
        run = self.create(limits={"memory": "100Mi"}) + "/run"
        same = self.run_job(
            shell("echo abc", role="job", tier="low", limits={"timeout": 5, "output": 2, "memory": "100Mi"}), run
        )
        self.assertEqual((same["stdout"], same["limits"]["timeout_ms"]), ("ab", 5000))
        for request, code in (
            (shell("", limits={"memory": "50Mi"}), "limit_denied"),
            (shell("", limits={"timeout": "9h"}), "limit_denied"),
            (shell("", role="other"), "role_denied"),
            (shell("", tier="high"), "tier_denied"),
            (shell("", image="other"), "image_denied"),
            (shell("", network=["a.test:1"]), "network_denied"),
            ({"language": "js", "code": ""}, "tier_denied"),
        ):
            self.assert_refused(self.call("POST", run, request), 403, code)
        self.assert_refused(self.call("POST", "/v1/sessions", shell("")), 400, "invalid_request", "language")

    def test_a_workspace_in_the_way_refuses_the_job_and_keeps_the_session(self):
        self.start()
        run = self.create() + "/run"
        self.output({"argv": ["mkdir", "main.sh"]}, run)
        self.assert_refused(
            self.call("POST", run, shell("true", stdin="x", filename="main.*")), 409, "conflict", "main.sh"
        )
        self.output({"argv": ["rmdir", "main.sh"]}, run)
        self.assertEqual(self.output(shell("echo on"), run), "on\n")

    def test_sessions_are_the_callers_own_and_capped(self):
        callers = [{"name": "a", "uid": 1001, "roles": ["job"]}, {"name": "b", "uid": 1002, "roles": ["job"]}]
        self.start(callers=callers, server={"sessions": {"per_caller": 1}})
        mine = self.create(uid=1001, name="work")
        self.assertEqual(self.create(uid=1001, name="work"), mine)
        self.assert_refused(
            self.call("POST", "/v1/sessions", {"name": "work", "keep_variables": True}, uid=1001), 409, "conflict"
        )
        self.assert_refused(self.call("POST", "/v1/sessions", {}, uid=1001), 429, "busy", "per_caller")
        self.assertEqual(self.call("GET", "/v1/sessions")[1], {"sessions": []})
        for method, path, body in ("POST", "/run", shell("")), ("GET", "/files/a", None), ("DELETE", "", None):
            self.assert_refused(self.call(method, mine + path, body, uid=1002), 404, "not_found")
        self.assertEqual(len(set(self.threads.map(lambda _: self.create(name="work"), range(4))) - {mine}), 1)

        running = self.sleeper("/v1/sessions/work/run", uid=1001)
        self.assertEqual(self.call("DELETE", mine, uid=1001)[0], 200)
        self.assertEqual(running.result()["status"], "cancelled")
        self.create(uid=1001)
        self.assertEqual(until(lambda: self.audit("session_end"), "its record")[0]["id"], mine.split("/")[-1])
        self.assertEqual(self.audit("decision")[-1]["caller"], {"uid": 1001, "name": "a", "via": "socket"})

    def test_a_role_with_approval_has_none(self):
        self.start({"approval": {"command": ["/bin/true"]}}, roles={"ask": {"approval": "terminal"}})
        self.assert_refused(self.call("POST", "/v1/sessions", {}), 403, "role_denied", "approval")
        self.assertEqual(self.output(shell("echo approved")), "approved\n")
        self.assertEqual(self.call("POST", "/v1/run", shell("", role="ask"))[0], 403)

    def test_lifetimes(self):
        for key in "idle_timeout", "lifetime":
            self.start({"workspace": "memory"}, server={"sessions": {key: "300ms"}})
            run = self.create() + "/run"
            until(lambda: self.events("session_ended"), "its end")
            self.assert_refused(self.call("POST", run, shell("")), 410, "session_ended", key)
            self.stop()

    def test_the_command_line_drives_them(self):
        self.start()
        made = self.cli("session", "create", "--name", "n", "--keep-variables", "--memory", "64Mi")
        session = made.stdout.decode().strip()
        self.cli("run", "--session", session, "--lang", "py", "-c", "x = 2")
        self.assertEqual(self.cli("run", "--session", "n", "--lang", "py", "-c", "print(x)").stdout, b"2\n")
        self.assertIn(session, self.cli("session", "list").stdout.decode())
        self.assertEqual(
            json.loads(self.cli("session", "list", "--json").stdout)["sessions"][0]["limits"]["memory_bytes"], 64 << 20
        )
        self.assertEqual(self.cli("session", "rm", "n").returncode, os.EX_OK)
        gone = self.cli("session", "rm", "n")
        self.assertEqual((gone.returncode, gone.stderr), (125, b"runtier: you have no such session\n"))
