"""What one job of a session uses is neither charged to the next nor in the way of its own end."""

import os
import signal
from pathlib import Path

from serving import descendants_of, python, shell
from test_sessions import SessionTest

MIB = 1 << 20
# They wait until all have started, since the busy ones would hold up the start of the rest.
BUSY_CHILDREN = """
echo kept >f; mkfifo go; exec 3<>go
for i in $(seq 300); do (read -N1 -u3; while :; do :; done) & done
printf %300s >&3; echo ready; wait
"""


class Peaks(SessionTest):
    def peak(self, request, run):
        result = self.run_job(request, run)
        self.assertEqual(result["exit_code"], 0, result)
        return result["usage"]["peak_memory_bytes"] / MIB

    def test_a_peak_is_that_of_its_own_job(self):
        self.start()
        run = self.create(keep_variables=True) + "/run"
        for large in shell("head -c 80M /dev/zero >/tmp/f"), python("x = b'x' * (80 << 20)"):
            self.assertAlmostEqual(self.peak(large, run), 85, delta=15)
            self.assertLess(self.peak(shell("true"), run), 15)
        for _ in range(2):
            self.assertAlmostEqual(self.peak({"argv": ["python3", "-c", "b'x' * (80 << 20)"]}, run), 85, delta=15)
        self.assertLess(self.peak(python("pass"), run), 15)

    def test_the_page_cache_is_not_counted(self):
        (self.dir / "data").mkdir()
        with (self.dir / "data/big").open("wb") as big:
            # A hole has no pages until the job reads it.
            big.truncate(100 * MIB)
        self.start({"mounts": [{"source": str(self.dir / "data"), "path": "/data"}]})
        self.assertLess(self.peak(shell("cat /data/big >/dev/null"), self.create() + "/run"), 20)


class PeaksOnGvisor(Peaks):
    backend = "runsc"


class Gvisor(SessionTest):
    backend = "runsc"

    def test_a_job_with_hundreds_of_busy_children_is_stopped_and_the_session_goes_on(self):
        self.start()
        run = self.create(limits={"memory": "1Gi", "pids": 512}) + "/run"
        stream = self.stream({"language": "bash", "code": BUSY_CHILDREN, "limits": {"timeout": "10m"}}, run)
        self.assertEqual(stream.next()["text"], "ready\n")
        self.call("DELETE", f"/v1/runs/{stream.id}")
        result = stream.result()
        self.assertEqual((result["status"], result["state_lost"]), ("cancelled", False))
        self.assertEqual(self.output(shell("cat f"), run), "kept\n")
        self.assertEqual(set(map(os.sched_getscheduler, descendants_of(self.process.pid))), {os.sched_getscheduler(0)})

    def test_processes_that_have_ended_leave_no_memory_behind(self):
        """gVisor would keep 100 KB of each, since each looks into /proc/self."""
        self.start()
        run = self.create(limits={"memory": "64Mi"}, keep_variables=True) + "/run"
        self.output(python("import subprocess"), run)
        before, command = self.metric("memory_committed_bytes"), ["head", "-c0", "/proc/self/stat"]
        for jobs in (
            [{"argv": command}] * 100 + [python(f"for _ in range(3): subprocess.run({command})")] * 50,
            [shell(f"for i in $(seq 250); do {' '.join(command)}; done")],
        ):
            for job in jobs:
                self.output(job, run)
            self.assertLess(self.metric("memory_committed_bytes") - before, 20 * MIB, jobs[0])

    def test_a_timeout_says_so_if_it_has_lost_the_files(self):
        self.start()
        stream = self.stream(shell("echo a >f; echo ready; sleep 500", collect=["f"], limits={"timeout": "3s"}))
        self.assertEqual(stream.next()["text"], "ready\n")
        for pid in descendants_of(self.process.pid):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox"):
                os.kill(pid, signal.SIGSTOP)
        result = stream.result()
        self.assertEqual((result["status"], result["files"]), ("timeout", []))
        self.assertEqual(result["error"]["code"], "delivery_failed")
