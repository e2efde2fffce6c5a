"""A supervisor has given up root's privilege by the time that its job runs."""

import os
import subprocess
from pathlib import Path

from serving import PATIENCE, RUNTIER, ServerTest, descendants_of, shell

CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, SYS_NICE = (1 << bit for bit in (0, 1, 2, 3, 23))


def status_of(pid):
    return dict(map(str.strip, line.split(":", 1)) for line in Path(f"/proc/{pid}/status").read_text().splitlines())


class Privilege(ServerTest):
    def assert_has_only(self, pid, capabilities):
        status = status_of(pid)
        sets = [int(status[f"Cap{name}"], 16) for name in ("Eff", "Prm", "Inh", "Amb", "Bnd")]
        self.assertEqual(sets, [capabilities, capabilities, 0, 0, 0])
        own_filters = int(status_of(os.getpid()).get("Seccomp_filters", 0))
        self.assertEqual((status["NoNewPrivs"], status["Seccomp"]), ("1", "2"))
        self.assertGreater(int(status.get("Seccomp_filters", 1)), own_filters)

    def workers(self):
        found = set()
        for pid in descendants_of(self.process.pid):
            try:
                found |= {pid} if status_of(pid)["Name"] == "runtier-worker" else set()
            except (FileNotFoundError, ProcessLookupError):
                continue
        return found

    def test_run_keeps_only_what_its_flags_and_backend_need(self):
        self.write_policy()
        into = self.dir / "into"
        into.mkdir(0o700)
        (into / "f").touch()
        for path in into, into / "f":
            os.chown(path, 1001, 1001)
        for flags, capabilities in (
            ([], 0),
            (["--tier", "high"], SYS_NICE),
            (["--collect", "f", "--into", into, "--overwrite"], CHOWN | DAC_OVERRIDE | FOWNER),
        ):
            files = ["--policy", self.dir / "policy.json", "--state-dir", self.state]
            command = [RUNTIER, "run", *files, *flags, "--", "sh", "-c", "echo ready; cat >f"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
                self.assertEqual(run.stdout.readline(), b"ready\n")
                self.assert_has_only(run.pid, capabilities)
                run.communicate(b"new", PATIENCE)
            self.assertEqual(run.returncode, 0)
        self.assertEqual(((into / "f").read_text(), (into / "f").stat().st_uid), ("new", 1001))

    def test_so_does_a_worker_for_a_warm_job_and_for_a_session(self):
        (self.dir / "data").mkdir()
        mounted = {"mounts": [{"source": str(self.dir / "data"), "path": "/data"}]}
        self.start({"pool": {"size": 1, "sessions": 0}}, roles={"mounted": mounted})
        self.await_pools()
        [member] = self.workers()
        self.sleeper()
        self.assert_has_only(member, 0)

        self.await_pools()
        before = self.workers()
        session = self.call("POST", "/v1/sessions", {"role": "mounted"})[1]["id"]
        [worker] = self.workers() - before
        self.assert_has_only(worker, DAC_READ_SEARCH)
        (self.dir / "data/late").write_text("seen\n")
        self.assertEqual(self.output(shell("cat /data/late"), f"/v1/sessions/{session}/run"), "seen\n")
