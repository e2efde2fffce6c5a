"""Several requests of one session at once, and sessions that come from a pool."""

import os
import signal
from pathlib import Path

from serving import ServerTest, children_of, python, shell, until

SESSION = "/v1/sessions/s"


class CpuTime(ServerTest):
    def test_it_is_each_jobs_own_beside_a_busy_neighbour(self):
        self.start()
        self.call("POST", "/v1/sessions", {"name": "s", "keep_variables": True})
        self.output(python("kept = sum(range(10**7))"), f"{SESSION}/run")
        self.output(shell("while :; do :; done >/dev/null 2>&1 &"), f"{SESSION}/run")
        limits = {"cpu_time": "400ms", "timeout": "5m"}
        self.output(shell("sleep 0.8", limits=limits), f"{SESSION}/run")
        for job in shell("(while :; do :; done) & wait", limits=limits), python("while True: pass", limits=limits):
            result = self.run_job(job, f"{SESSION}/run")
            self.assertEqual(result["status"], "timeout")
            self.assertIn("400ms of CPU time", result["notes"][0])
        self.assertEqual(self.output(python("print(kept > 0)", limits=limits), f"{SESSION}/run"), "True\n")


class CpuTimeOnGvisor(CpuTime):
    backend = "runsc"


class SideBySide(ServerTest):
    def test_transfers_run_beside_a_job_and_each_other_through_a_reload(self):
        self.start(server={"concurrency": 1})
        self.call("POST", "/v1/sessions", {"name": "s"})
        self.reload({"limits": {"output": "2Mi"}}, server={"concurrency": 1})
        job = self.stream(shell("until [ -e go ]; do sleep 0.02; done; cat f* | wc -c"), f"{SESSION}/run")
        stalled = self.send("PUT", f"{SESSION}/files/stalled", b"half", headers={"Content-Length": "8"})

        # A worker that is not reading gets more commands than its socket holds, and more than a session runs at once.
        (worker,) = self.named("runtier-worker")
        os.kill(worker, signal.SIGSTOP)
        puts = [self.send("PUT", f"{SESSION}/files/f{number}", b"x") for number in range(70)]
        until(lambda: self.metric("queued") == 7, "the wait of those beyond the bound")
        self.reload({"limits": {"output": "3Mi"}}, server={"concurrency": 1})
        os.kill(worker, signal.SIGCONT)
        self.assertEqual({self.receive(put, "PUT", f"{SESSION}/files/f")[0] for put in puts}, {200})

        self.assertEqual(self.call("GET", f"{SESSION}/files/f69"), (200, b"x"))
        self.call("PUT", f"{SESSION}/files/go", b"")
        result = job.result()
        self.assertEqual((result["stdout"], result["role"], result["limits"]["output_bytes"]), ("70\n", "job", 2 << 20))
        # The session has never been idle since the second reload.
        self.assertEqual(self.run_job(shell(""), f"{SESSION}/run")["limits"]["output_bytes"], 3 << 20)
        stalled.send(b"done")
        self.assertEqual(self.receive(stalled, "PUT", f"{SESSION}/files/stalled")[1]["bytes"], 8)


class FromAPool(ServerTest):
    workspace = "disk"

    def member(self):
        """The worker that waits for a session. On disk, that is the one with a volume."""
        on_disk = self.workspace == "disk"
        until(lambda: self.metric("pool_sessions_ready" if on_disk else "pool_ready"), "a member")
        until(lambda: len(self.named("runtier-worker")) == 1 + on_disk, "the end of the other workers")
        files = {pid: map(os.readlink, Path(f"/proc/{pid}/fd").iterdir()) for pid in self.named("runtier-worker")}
        (member,) = (pid for pid in files if any(name.endswith("/volume") for name in files[pid]) == on_disk)
        return member

    def test_a_session_takes_a_member_and_is_like_any_other(self):
        self.start({"pool": {"size": 1, "language": "python", "preload": ["decimal"]}, "workspace": self.workspace})
        member = self.member()
        keepers = children_of(member)
        self.call("POST", "/v1/sessions", {"name": "s", "keep_variables": True, "limits": {"pids": 40}})
        self.output(python("import sys; kept = 'decimal' in sys.modules; open('f', 'w').write('x')"), f"{SESSION}/run")
        result = self.run_job(python("print(kept, open('f').read())"), f"{SESSION}/run")
        self.assertEqual((result["stdout"], result["limits"]["pids"]), ("False x\n", 40))
        self.assertEqual(children_of(member), keepers)
        self.call("DELETE", SESSION)
        until(lambda: member not in self.named("runtier-worker"), "the end of the member with the session")

        # A member that dies with the request unread does not take the session with it.
        member = self.member()
        os.kill(member, signal.SIGSTOP)
        until(lambda: ") T " in Path(f"/proc/{member}/stat").read_text(), "its stop")
        creation = self.send("POST", "/v1/sessions", {"name": "s"})
        until(lambda: self.metric("running"), "the request's start")
        os.kill(member, signal.SIGKILL)
        self.assertEqual(self.receive(creation, path="/v1/sessions")[0], 200)
        self.assertEqual(self.output(shell("echo in"), f"{SESSION}/run"), "in\n")


class FromAPoolInMemory(FromAPool):
    workspace = "memory"


class FromAPoolOnGvisor(FromAPool):
    backend = "runsc"
