"""What a session's job leaves running, and where it starts."""

import os
import signal
from pathlib import Path

from serving import descendants_of, python, shell, until
from test_sessions import SessionTest

HEAVY_FORKER = "import os, time\nwhile True:\n    if os.fork(): os._exit(0)\n    os.setsid(); open('alive', 'w')"


class Background(SessionTest):
    def test_it_lives_on_until_its_own_job_is_stopped(self):
        self.start()
        run = self.create() + "/run"
        chatty = "(while :; do echo more; echo x >>ticks; sleep 0.01; done) & echo $! >chatty; echo started"
        self.assertIn("started\n", self.output(shell(chatty), run))
        self.output(shell("(setsid sleep 500 & echo $! >kept)"), run)
        hidden = "(env -i setsid sleep 501 & echo $! >hidden); echo ready; sleep 500"
        stream = self.stream(shell(hidden), run)
        self.assertEqual(stream.next()["text"], "ready\n")
        self.call("DELETE", f"/v1/runs/{stream.id}")
        self.assertEqual(stream.result()["status"], "cancelled")
        check = "kill -0 $(cat kept chatty) && ! kill -0 $(cat hidden) 2>/dev/null && : >ticks && groups"
        self.assertRegex(self.output(shell(check), run), r"^agent( job\d+)+\n$")
        self.output(shell("until [ -s ticks ]; do sleep 0.01; done"), run)

        runaway = python(f"import os, time\nif os.fork(): time.sleep(500)\n{HEAVY_FORKER}", limits={"timeout": "1s"})
        self.assertEqual(self.run_job(runaway, run)["status"], "timeout")
        self.output(shell("rm -f alive; sleep 0.2; test ! -e alive && kill -0 $(cat kept)"), run)

    def test_a_job_starts_in_its_cwd(self):
        self.start()
        run = self.create() + "/run"
        self.output(shell("mkdir d; echo 'echo here' >d/s; chmod +x d/s"), run)
        self.assertEqual(self.output(shell("pwd", cwd="d"), run), "/workspace/d\n")
        self.assertEqual(self.output({"argv": ["sh", "./s"], "cwd": "/workspace/d"}, run), "here\n")
        missing = self.run_job({"argv": ["pwd"], "cwd": "d/s"}, run)
        self.assertEqual(missing["status"], "exec_failed")
        self.assertIn('cwd: cannot enter "d/s"', missing["error"]["message"])
        self.assertEqual(self.output(shell("pwd"), run), "/workspace\n")


class BackgroundOnGvisor(Background):
    backend = "runsc"


class BackgroundOnShim(Background):
    backend = "shim"


class Accounting(SessionTest):
    def test_a_job_is_not_charged_for_its_neighbours(self):
        self.start()
        run = self.create() + "/run"
        self.output(shell("(while :; do :; done) &"), run)
        self.assertLess(self.run_job({"argv": ["sleep", "0.5"]}, run)["usage"]["cpu_ms"], 50)

    def test_each_open_run_is_marked_if_the_worker_is_killed(self):
        self.start()
        run = self.create() + "/run"
        first, ended, last = self.sleeper(run), self.sleeper(run), self.sleeper(run)
        self.call("DELETE", f"/v1/runs/{ended.id}")
        ended.result()
        names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in descendants_of(self.process.pid)}
        os.kill(next(pid for pid in names if names[pid] == "runtier-worker\n"), signal.SIGKILL)
        until(lambda: not list(self.state.glob("runs/*")), "the sandbox's end")
        self.assertCountEqual([record["id"] for record in self.audit("interrupted")], [first.id, last.id])

    def test_running_out_of_memory_in_the_background_is_noticed(self):
        self.start()
        run = self.create(limits={"memory": "32Mi"}) + "/run"
        self.output(shell("(sleep 0.3; exec python3 -c 'b\"x\" * (99 << 20)') &"), run)
        self.assertIn("out of memory", until(lambda: self.audit("session_pause"), "the pause")[0]["reason"])
