"""Keys across restarts and crashes, and cancelling by key. test_api.py has keys within one server's life."""

import json
import os
import signal
import struct
import subprocess
from urllib.parse import quote

from serving import PATIENCE, RUNTIER, SLEEP, ServerTest, shell, until

KEYED_SLEEP = {**SLEEP, "key": "k"}
CALLERS = [{"name": "local", "uid": 1001, "roles": ["job"]}]


class KeyTest(ServerTest):
    def jobs_started(self):
        return sum(record["decision"] == "allowed" for record in self.audit("decision"))

    def start_sleeping(self, path="/v1/run"):
        stream = self.stream(KEYED_SLEEP, path)
        self.assertEqual(stream.next()["text"], "ready\n")
        return stream

    def enqueue(self, request, path="/v1/run"):
        connection = self.send("POST", path, request)
        until(lambda: self.metric("queued"), "its place in the queue")
        return connection


class Restarts(KeyTest):
    def crash(self, workers_too):
        """They are stopped first, so that none sees another die."""
        victims = [self.process.pid, *(self.named("runtier-worker") if workers_too else [])]
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in victims:
                os.kill(pid, number)
        self.process.wait()

    def gc(self):
        return self.cli("gc", "--state-dir", self.state, "--policy", self.dir / "policy.json").returncode

    def test_a_result_outlasts_a_stop_a_crash_and_gc(self):
        self.start(callers=CALLERS)
        request = shell("head -c 200000 /dev/urandom | base64; exit 3", key="k")
        first = self.run_job(request)
        for end in self.stop, lambda: self.crash(workers_too=False):
            end()
            self.assertEqual(self.gc(), 0)
            self.start(callers=CALLERS)
            self.assertTrue(self.run_job(request) == first == self.stream(request).result())
            self.assert_refused(self.call("POST", "/v1/run", shell("true", key="k")), 409, "conflict")
        self.assertEqual(self.jobs_started(), 1)
        self.assertNotEqual(self.run_job(request, uid=1001)["id"], first["id"])

    def test_a_result_that_version_1_kept_as_text_is_still_served(self):
        self.start()
        request = shell("echo new", key="k")
        old = {**self.run_job(request), "stdout": "old\n"}
        self.stop()
        text = json.dumps(old).encode() + b"\n"
        (result,) = self.state.glob("keys/*.result")
        result.write_bytes(text)
        record = bytearray(result.with_suffix("").read_bytes())
        struct.pack_into("<I", record, 8, 1)
        struct.pack_into("<Q", record, 32, len(text))
        result.with_suffix("").write_bytes(record)
        self.start()
        stream = self.stream(request)
        self.assertEqual((self.run_job(request), stream.id, stream.result()), (old, old["id"], old))

    def check_crash(self, workers_too):
        self.start(server={"concurrency": 1})
        running = self.start_sleeping()
        queued = shell("echo late", key="queued")
        self.addCleanup(self.enqueue(queued).close)
        self.crash(workers_too)
        self.start()
        for _ in range(2):
            reply = self.call("POST", "/v1/run", KEYED_SLEEP)
            self.assert_refused(reply, 500, "interrupted", f"run {running.id} was cut off")
            self.assertEqual(reply[1]["id"], running.id)
        self.assertEqual(self.jobs_started(), 1)
        self.assertEqual(self.output(queued), "late\n")
        self.assertEqual(self.gc(), 0)
        return reply[1]

    def test_a_job_cut_off_by_the_monitors_death_says_so_and_keeps_its_output(self):
        self.assertEqual(self.check_crash(workers_too=False)["stdout"], "ready\n")

    def test_a_job_cut_off_by_the_death_of_everything_says_so(self):
        self.check_crash(workers_too=True)

    def test_a_job_cut_off_by_its_workers_death_says_so(self):
        self.start()
        self.start_sleeping()
        waiting = self.send("POST", "/v1/run", KEYED_SLEEP)
        os.kill(self.named("runtier-worker")[0], signal.SIGKILL)
        self.assert_refused(self.receive(waiting), 500, "interrupted")
        self.assert_refused(self.call("POST", "/v1/run", KEYED_SLEEP), 500, "interrupted")
        self.assertEqual(self.jobs_started(), 1)

    def test_a_retry_waits_for_the_server_that_is_still_draining(self):
        self.start(server={"drain_timeout": "1h", "concurrency": 1})
        running, old = self.start_sleeping(), self.process
        queued = shell("echo late", key="queued")
        self.addCleanup(self.enqueue(queued).close)
        self.addCleanup(old.wait)
        self.addCleanup(old.kill)
        old.terminate()
        until(lambda: self.events("draining"), "the drain")
        (self.dir / "log").unlink()
        self.start()
        retries = [self.send("POST", "/v1/run", request) for request in (KEYED_SLEEP, queued, queued)]
        until(lambda: self.metric("queued") == 3, "the retries' wait")
        self.assert_refused(self.call("DELETE", "/v1/keys/k"), 503, "server_unavailable", "another server")
        old.terminate()
        first, second, third = (self.receive(retry)[1] for retry in retries)
        self.assertEqual((first["id"], first["status"], first["stdout"]), (running.id, "cancelled", "ready\n"))
        self.assertEqual((second["stdout"], second), ("late\n", third))
        self.assertEqual(self.jobs_started(), 2)

    def test_keys_expire_while_no_server_runs(self):
        self.start(server={"keep_results": "1s"})
        self.run_job(shell("", key="k"))
        self.reload()
        lasting = self.run_job(shell("", key="lasting"))
        self.stop()
        until(lambda: self.gc() == 0 and len(list(self.state.glob("keys/*"))) == 2, "the removal of one key")
        self.start()
        self.assertEqual(self.output(shell("echo another request", key="k")), "another request\n")
        self.assertEqual(self.run_job(shell("", key="lasting")), lasting)

    def test_damaged_files_never_let_a_job_run_again(self):
        self.start()
        request = shell("echo once", key="k")
        self.run_job(request)
        self.stop()
        record, result = sorted(self.state.glob("keys/*"))
        result.write_bytes(result.read_bytes()[:-5])
        self.start()
        self.assert_refused(self.call("POST", "/v1/run", request), 500, "result_lost", "no longer whole")
        stored = record.read_bytes()
        for damaged in stored[:100], stored[:8] + b"\xff" + stored[9:], bytes(len(stored)):
            record.write_bytes(damaged)
            self.assertEqual(self.gc(), 0)
            self.assert_refused(self.call("POST", "/v1/run", request), 500, "system_error", "later version")
        self.assertEqual(self.jobs_started(), 1)


class Cancelling(KeyTest):
    def test_a_key_cancels_a_run_that_waits_or_runs(self):
        self.start(callers=CALLERS, server={"concurrency": 1})
        running = self.start_sleeping()
        request = shell("echo ran", key="a/../b ?é%")
        path = f"/v1/keys/{quote(request['key'], safe='')}"
        waiting = self.enqueue(request)
        self.assert_refused(self.call("DELETE", path, uid=1001), 404, "not_found")
        self.assertEqual(self.call("DELETE", path), (200, {"ok": True}))
        self.assertEqual(self.receive(waiting)[1]["status"], "cancelled")
        self.assertEqual(self.call("DELETE", "/v1/keys/k")[0], 200)
        self.assertEqual(running.result()["status"], "cancelled")
        self.assertEqual(self.run_job(KEYED_SLEEP)["id"], running.id)
        self.assert_refused(self.call("DELETE", "/v1/keys/k"), 404, "not_found")
        self.assertEqual(self.jobs_started(), 1)
        self.assertEqual(self.output(request), "ran\n")

    def command(self, *flags):
        command = [RUNTIER, "run", "--socket", self.socket, "--key", "a/b c", *flags, "--", *SLEEP["argv"]]
        run = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(run.__exit__, None, None, None)
        self.addCleanup(run.kill)
        return run

    def check_ctrl_c_in_the_queue(self, path, *flags):
        running = self.sleeper(path)
        run = self.command(*flags)
        until(lambda: self.metric("queued"), "its place in the queue")
        run.send_signal(signal.SIGINT)
        self.assertEqual((run.wait(PATIENCE), run.stderr.read()), (130, b"runtier: cancelled\n"))
        self.assertEqual(self.metric("queued"), 0)
        running.close()
        self.run_job(shell(""), path)
        self.assertEqual(self.jobs_started(), 2)

    def test_ctrl_c_cancels_a_job_that_waits_for_a_slot(self):
        self.start(server={"concurrency": 1})
        self.check_ctrl_c_in_the_queue("/v1/run")

    def test_ctrl_c_cancels_a_job_that_waits_in_a_session(self):
        self.start(server={"concurrency": 1})
        self.call("POST", "/v1/sessions", {"name": "s"})
        self.check_ctrl_c_in_the_queue("/v1/sessions/s/run", "--session", "s")

    def test_ctrl_c_cancels_a_running_job(self):
        self.start()
        run = self.command()
        self.assertEqual(run.stdout.readline(), b"ready\n")
        run.send_signal(signal.SIGINT)
        self.assertEqual((run.wait(PATIENCE), run.stderr.read()), (130, b"runtier: cancelled\n"))
        self.assertEqual([record["status"] for record in self.audit("result")], ["cancelled"])

    def test_ctrl_c_says_so_when_it_cannot_cancel(self):
        self.start(server={"drain_timeout": "1h"})
        run = self.command()
        self.assertEqual(run.stdout.readline(), b"ready\n")
        self.process.terminate()
        until(lambda: self.events("draining"), "the drain")
        run.send_signal(signal.SIGINT)
        self.assertEqual(run.wait(PATIENCE), 125)
        self.assertIn(b"cannot cancel the job", run.stderr.read())
        self.assertEqual(self.audit("result"), [])
