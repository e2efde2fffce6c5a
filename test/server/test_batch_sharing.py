"""A batch beside other work, and when its caller, its sandbox or its server goes."""

import json
import os
import signal
from pathlib import Path

from serving import SLEEP, ServerTest, descendants_of, shell, until

TICKS = [{"argv": ["sleep", "0.05"]}] * 5000


class Sharing(ServerTest):
    def begin(self, jobs, uid=0, **top):
        connection = self.send("POST", "/v1/batch", {"jobs": jobs, **top}, uid=uid)
        response = connection.getresponse()
        self.addCleanup(connection.close)
        self.addCleanup(response.close)
        self.assertEqual(response.status, 200)
        return connection, response

    def runners(self):
        named = [(pid, Path(f"/proc/{pid}/comm")) for pid in descendants_of(self.process.pid)]
        return [pid for pid, name in named if name.exists() and name.read_text() == "runtier-runner\n"]

    def test_it_uses_free_slots_and_gives_them_up_to_others(self):
        self.start(server={"concurrency": 4}, callers=[{"name": "other", "uid": 1000, "roles": ["job"]}])
        self.begin(TICKS, concurrency=8)
        until(lambda: self.metric("running") == 4, "the use of every slot")
        self.assertEqual(self.output(shell("echo between"), uid=1000), "between\n")
        self.assertEqual(self.output(shell("echo own")), "own\n")
        _, other = self.begin(TICKS, uid=1000, concurrency=8)
        sandboxes = set()
        until(
            lambda: sandboxes.add(json.loads(other.readline())["sandbox"]) or len(sandboxes) == 2, "half of the slots"
        )

    def test_its_largest_job_counts_against_the_servers_memory(self):
        self.start(server={"memory": "1Gi"})
        self.begin([SLEEP, SLEEP | {"limits": {"memory": "600Mi", "timeout": "10m"}}], limits={"memory": "64Mi"})
        until(lambda: self.metric("queued") == 1, "the wait of the second slot")
        self.assertEqual(self.metric("running"), 1)
        too_large = {"jobs": [shell("", limits={"memory": "2Gi"})]}
        self.assert_refused(self.call("POST", "/v1/batch", too_large), 403, "limit_denied", "server.memory")

    def test_a_caller_that_goes_away_ends_it(self):
        self.start()
        connection, response = self.begin([SLEEP] * 50, concurrency=2)
        until(lambda: len(self.audit("decision")) == 2, "two jobs")
        response.close()
        connection.close()
        self.assertEqual(self.await_audit("batch_end")[0]["error"]["message"], "the caller went away")
        self.assertEqual([record["status"] for record in self.audit("result")], ["cancelled"] * 2)
        until(lambda: self.metric("running") == 0, "free slots")

    def test_a_killed_runner_costs_only_its_job(self):
        self.start()
        _, response = self.begin([SLEEP, shell("echo next")], concurrency=1)
        until(lambda: self.audit("decision"), "the first job")
        os.kill(self.runners()[0], signal.SIGKILL)
        first, second = map(json.loads, response)
        self.assertEqual((first["index"], first["status"], second["stdout"]), (0, "error", "next\n"))
        self.assertEqual(self.await_audit("interrupted")[0]["id"], first["id"])

    def test_later_jobs_follow_a_new_policy(self):
        self.start()
        _, response = self.begin(TICKS)
        self.assertEqual(json.loads(response.readline())["limits"]["pids"], 128)
        self.reload({"limits": {"pids": 9}})
        until(lambda: json.loads(response.readline())["limits"]["pids"] == 9, "the new limit")
        self.reload(roles={"other": {}}, default_role="other", max_limits={"pids": 5})
        until(lambda: json.loads(response.readline())["role"] == "other", "the new role")

    def test_a_stopped_server_says_where_the_batch_ended(self):
        self.start(server={"drain_timeout": "100ms"})
        _, response = self.begin([shell(""), *[SLEEP] * 9], concurrency=1)
        self.assertEqual(json.loads(response.readline())["status"], "exited")
        self.process.terminate()
        cancelled, last = map(json.loads, response)
        self.assertEqual((cancelled["index"], cancelled["status"]), (1, "cancelled"))
        self.assertEqual((last["index"], last["error"]["code"]), (None, "server_unavailable"))

    def test_a_tier_that_does_not_start_ends_it_early(self):
        classes = {name: {"backend": "runc", "path": "/nonexistent/runc"} for name in ("class", "gvisor")}
        self.start(runtime_classes=classes)
        *results, last = self.batch(TICKS, concurrency=1)
        self.assertEqual({result["error"]["code"] for result in results}, {"tier_unavailable"})
        self.assertEqual((len(results), last["index"]), (8, None))
