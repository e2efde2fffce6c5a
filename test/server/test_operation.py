"""Admission, stopping, crashes, clients that misbehave, and what the front may do."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from serving import PATIENCE, RUNTIER, SLEEP, ServerTest, children_of, python, shell, until

TWO_CALLERS = [{"name": name, "uid": uid, "roles": ["job"]} for name, uid in (("a", 1001), ("b", 1002))]


class Admission(ServerTest):
    def enqueue(self, request, uid, path="/v1/run", method="POST"):
        before = self.metric("queued")
        connection = self.send(method, path, request, uid=uid)
        until(lambda: self.metric("queued") > before, "its place in the queue")
        return connection

    def test_the_queue_is_bounded_and_fair(self):
        self.start(callers=TWO_CALLERS, server={"concurrency": 1, "queue": 3})
        running = self.sleeper(uid=1001)
        waiting = [self.enqueue(shell(""), uid) for uid in (1001, 1001, 1001)]
        self.assert_refused(self.call("POST", "/v1/run", shell(""), uid=1001), 429, "busy")
        self.assertEqual(self.headers["Retry-After"], "1")
        waiting += [self.enqueue(shell(""), uid) for uid in (1002, 1002)]
        self.enqueue(shell(""), 1002).close()
        until(lambda: self.metric("queued") == 5, "the abandoned request's removal")
        self.assert_refused(self.call("POST", "/v1/run", shell("", role="x"), uid=1002), 403, "role_denied")
        running.close()
        self.assertEqual([self.receive(connection)[0] for connection in waiting], [200] * 5)
        order = [record["caller"]["name"] for record in self.audit("decision") if record["decision"] == "allowed"]
        self.assertEqual("".join(order), "ababaa")

    def test_memory_limits_add_up(self):
        self.start({"limits": {"memory": "100Mi"}}, server={"memory": "150Mi"})
        self.assert_refused(
            self.call("POST", "/v1/run", shell("", limits={"memory": "200Mi"})), 403, "limit_denied", "server.memory"
        )
        running = self.sleeper()
        self.assertEqual(self.output(shell("echo fits", limits={"memory": "20Mi"})), "fits\n")
        waiting = self.enqueue(shell(""), 0)
        running.close()
        self.assertEqual(self.receive(waiting)[0], 200)

    def test_a_job_that_cannot_fit_beside_idle_sessions_holds_nobody_back(self):
        self.start(
            {"limits": {"memory": "100Mi"}, "workspace": "memory"}, callers=TWO_CALLERS, server={"memory": "200Mi"}
        )
        self.call("POST", "/v1/sessions", {"name": "s"})
        self.output(shell("head -c 60M /dev/zero >big; echo a >small"), "/v1/sessions/s/run")
        large = self.enqueue(shell("", limits={"memory": "145Mi"}), 1001)
        running = self.sleeper(uid=1002)
        self.assertEqual(self.call("GET", "/v1/sessions/s/files/small"), (200, b"a\n"))
        running.close()
        self.assertEqual(self.metric("queued"), 1)
        self.call("DELETE", "/v1/sessions/s")
        self.assertEqual(self.receive(large)[0], 200)

    def test_of_several_who_wait_to_create_one_session_any_may_leave(self):
        self.start(server={"concurrency": 1})
        running = self.sleeper()
        first, second, third = (self.enqueue({"name": "s"}, 0, "/v1/sessions") for _ in range(3))
        first.close()
        third.close()
        until(lambda: self.metric("queued") <= 1, "their removal")
        running.close()
        status, session = self.receive(second, path="/v1/sessions")
        self.assertEqual(status, 200, session)
        self.assertEqual(self.output(shell("echo in"), f"/v1/sessions/{session['id']}/run"), "in\n")

    def test_a_wait_is_bounded(self):
        self.start(server={"concurrency": 1, "queue_timeout": "300ms"})
        self.sleeper()
        self.assert_refused(self.call("POST", "/v1/run", shell("")), 429, "busy", "queue_timeout")

    def test_a_request_that_waits_through_a_reload_gets_the_new_policy(self):
        self.start(callers=TWO_CALLERS, server={"concurrency": 1})
        self.sleeper()
        waiting = self.enqueue(shell(""), 1001)
        self.reload(server={"concurrency": 1})
        self.assert_refused(self.receive(waiting), 401, "unknown_caller")

    def test_so_does_a_transfer(self):
        rest = {"role": {"limits": {"memory": "100Mi"}}, "server": {"memory": "150Mi"}}
        self.start(callers=TWO_CALLERS, **rest)
        self.call("POST", "/v1/sessions", {"name": "s"}, uid=1001)
        running = self.sleeper()
        path = "/v1/sessions/s/files/a"
        waiting = self.enqueue(b"late", 1001, path, "PUT")
        self.reload(callers=[{**TWO_CALLERS[0], "uid": 1003}], **rest)
        running.close()
        self.assert_refused(self.receive(waiting, "PUT", path), 401, "unknown_caller")
        self.assert_refused(self.call("GET", path, uid=1003), 404, "not_found", "No such file")

    def test_a_new_default_role_does_not_reach_a_session_that_waits(self):
        rest = {"roles": {"other": {}}, "callers": TWO_CALLERS, "server": {"concurrency": 1}}
        self.start(**rest)
        running = self.sleeper()
        waiting = self.enqueue({}, 1001, "/v1/sessions")
        self.reload(default_role="other", **rest)
        running.close()
        self.assert_refused(self.receive(waiting, path="/v1/sessions"), 403, "role_denied", "other")
        self.assertEqual(self.call("GET", "/v1/sessions", uid=1001)[1], {"sessions": []})


class Lifecycle(ServerTest):
    def test_sigterm_lets_jobs_finish_and_a_second_one_cancels(self):
        self.start({"pool": {"size": 1}})
        self.assertEqual(self.call("POST", "/v1/sessions")[0], 200)
        endless, short = self.sleeper(), self.stream(shell("sleep 1; echo finished"))
        kept = self.send("GET", "/healthz")
        kept.getresponse().read()
        self.process.terminate()
        until(lambda: self.events("draining"), "the drain")
        self.assert_refused(self.call("POST", "/v1/run", shell(""), connection=kept), 503, "server_unavailable")
        self.assertEqual(short.result()["stdout"], "finished\n")
        self.assertIsNone(self.process.poll())
        self.process.terminate()
        self.assertEqual(endless.result()["status"], "cancelled")
        self.assertEqual(self.process.wait(PATIENCE), 0)
        until(lambda: not list(self.state.glob("runs/*")), "the end of every sandbox")

    def test_a_slow_reader_cannot_hold_up_the_end_of_a_drain(self):
        self.start(server={"drain_timeout": "100ms"})
        connection = self.send("POST", "/v1/run", shell("yes | head -c 16M", limits={"output": "16Mi"}))
        with connection.getresponse() as response:
            self.process.terminate()
            received = 0
            while self.process.poll() is None:
                self.assertLess(received, 8 << 20, "the server waits for its client")
                received += len(response.read(16384))
                time.sleep(0.2)
        self.assertEqual(self.process.returncode, 0)

    def test_a_killed_server_takes_its_sandboxes_with_it_and_a_restart_clears_up(self):
        self.start({"pool": {"size": 2, "language": "python"}})
        self.assertEqual(self.call("POST", "/v1/sessions")[0], 200)
        self.run_job(shell("", key="k"))
        self.stream({**SLEEP, "key": "outlives its connection"}).close()
        family = children_of(self.process.pid)
        self.process.kill()
        self.process.wait()
        until(lambda: not list(self.state.glob("runs/*")), "the end of every sandbox")
        until(lambda: not any(self.is_alive(pid) for pid in family), "the end of every worker and front")
        self.start()
        self.assertEqual(list(self.state.glob("results/*/*")), [])
        self.assertEqual(
            subprocess.run([RUNTIER, "audit", "verify", "--state-dir", self.state], capture_output=True).returncode, 0
        )
        second = subprocess.run(self.serve_command(), capture_output=True, text=True, timeout=PATIENCE)
        self.assertIn("is in use", second.stderr)
        self.assertEqual(self.output(shell("echo still")), "still\n")

    def is_alive(self, pid):
        with contextlib.suppress(OSError):
            return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()

    def test_a_killed_worker_or_front_costs_only_its_own_requests(self):
        self.start()
        request = {**SLEEP, "key": "k"}
        waiting = self.send("POST", "/v1/run", request)
        until(lambda: (self.state / "audit.jsonl").stat().st_size, "the job's start")
        os.kill(self.named("runtier-worker")[0], signal.SIGKILL)
        self.assert_refused(self.receive(waiting), 500, "system_error")
        self.assert_refused(self.call("POST", "/v1/run", request), 500, "interrupted", "worker died")
        until(lambda: self.audit("interrupted"), "its record")

        self.sleeper()
        os.kill(self.named("runtier-front")[0], signal.SIGKILL)
        until(lambda: self.events("front_lost") and self.audit("result"), "the cancel")
        self.assertEqual(self.output(shell("echo back")), "back\n")

    def test_a_spawners_replacement_starts_workers_under_the_policy_in_force(self):
        self.start()
        self.reload({"limits": {"pids": 33}})
        for spawner in self.named("runtier-spawner"):
            os.kill(spawner, signal.SIGKILL)
            until(lambda old=spawner: len(set(self.named("runtier-spawner")) - {old}) == 2, "its replacement")
            self.assertEqual(self.run_job(shell(""))["limits"]["pids"], 33)

    def test_without_any_spawner_running_jobs_finish_and_the_server_fails(self):
        self.start()
        running = self.sleeper()
        spawners = self.named("runtier-spawner")
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in spawners:
                os.kill(pid, number)
        until(lambda: self.events("draining"), "the drain")
        self.assertEqual(self.audit("result"), [])
        running.close()
        self.assertEqual(self.process.wait(PATIENCE), 125)
        self.assertIn("start it again", self.log())

    def test_each_user_has_a_front_of_its_own_without_privilege(self):
        self.start(callers=TWO_CALLERS)
        for uid in 1001, 1002:
            self.assertEqual(self.call("GET", "/healthz", uid=uid)[0], 200)
        uids = set()
        for pid in self.named("runtier-front"):
            status = dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            self.assertEqual(
                [status[key].strip() for key in ("CapPrm", "NoNewPrivs", "Seccomp", "Groups")], ["0" * 16, "1", "2", ""]
            )
            self.assertEqual(os.listdir(f"/proc/{pid}/root"), [])
            self.assertNotEqual(os.readlink(f"/proc/{pid}/ns/net"), os.readlink("/proc/self/ns/net"))
            uids |= set(map(int, status["Uid"].split()))
        self.assertTrue(len(uids) == 3 and min(uids) > 1 << 30, uids)

    def test_slow_and_malformed_clients_are_cut_off_and_harm_nobody(self):
        self.start()
        beginnings = (
            b"",
            b"POST /v1/ru",
            b"POST /v1/run HTTP/1.1\r\nHost: a\r\nX",
            b"POST /v1/run HTTP/1.1\r\nHost: a\r\nContent-Length: 900\r\n\r\n{",
        )
        slow = [self.raw_socket() for _ in range(40)]
        for index, peer in enumerate(slow):
            peer.sendall(beginnings[index % 4])
        for garbage in (
            b"\x00\xff\r\n\r\n",
            b"POST /v1/run HTTP/1.1\r\nHost: a\r\nContent-Length: x\r\n\r\n",
            b"GET /" + b"a" * 140000,
        ):
            peer = self.raw_socket()
            with contextlib.suppress(ConnectionError):
                peer.sendall(garbage)
                self.assertNotIn(b" 200 ", peer.recv(100))
        self.assertEqual(self.output(python("print('served')")), "served\n")

        def drip():
            time.sleep(0.5)
            for peer in slow[:]:
                try:
                    peer.send(b"a")
                except ConnectionError:
                    slow.remove(peer)
            return not slow

        until(drip, "the end of every slow connection")
