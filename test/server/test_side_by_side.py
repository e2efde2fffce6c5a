"""Several requests of one session at once."""

import os
import signal

from serving import ServerTest, shell, until

SESSION = "/v1/sessions/s"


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
