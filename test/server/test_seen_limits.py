"""A job in a sandbox that was started before it sees its own limits, not the pool's."""

import os

from serving import ServerTest, python, shell

POOL = {"size": 1, "language": "python", "preload": ["csv"]}
LOOK = """
import os, subprocess, sys
def read(path): return open(path).read()
print(os.cpu_count(), len(os.sched_getaffinity(0)), int(subprocess.check_output("nproc")),
      read("/proc/cpuinfo").count("processor\\t"), read("/proc/stat").count("\\ncpu"))
print(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20, int(read("/proc/meminfo").split()[1]) >> 10,
      int(read("/sys/fs/cgroup/memory.max")) >> 20, "csv" in sys.modules)
"""


def expected(cpus, mebibytes, preloaded):
    count = min(cpus, len(os.sched_getaffinity(0)))
    return " ".join([str(count)] * 5) + "\n" + f"{mebibytes} " * 3 + f"{preloaded}\n"


class SeenLimits(ServerTest):
    def start_with(self, pool, cpus):
        most = {"cpus": 2, "memory": "1Gi"}
        self.start({"pool": pool, "limits": {"cpus": cpus, "memory": "256Mi"}, "max_limits": most})

    def warm_output(self, request):
        self.await_pools()
        result = self.run_job(request)
        self.assertEqual((result["warm"], result["stderr"]), (True, ""))
        return result["stdout"]

    def test_a_waiting_python_sees_its_jobs_limits(self):
        for pooled, cpus, mebibytes in ((1, 2, 512), (2, 1, 128)):
            self.start_with(POOL, pooled)
            request = python(LOOK, limits={"cpus": cpus, "memory": f"{mebibytes}Mi"})
            self.assertEqual(self.warm_output(request), expected(cpus, mebibytes, True))
            self.stop()

    def test_a_command_in_a_pool_member_sees_them(self):
        self.start_with({"size": 1}, 2)
        request = {"argv": ["python3", "-c", LOOK], "limits": {"cpus": 0.5, "memory": "100Mi"}}
        self.assertEqual(self.warm_output(request), expected(1, 100, False))

    def test_a_session_shows_its_limits_and_what_is_in_use_now(self):
        self.start()
        terms = {"limits": {"cpus": 1, "memory": "200Mi"}, "keep_variables": True}
        run = f"/v1/sessions/{self.run_job(terms, '/v1/sessions')['id']}/run"
        self.assertEqual(self.output(python(LOOK), run), expected(1, 200, False))
        used = "$(($(cat /sys/fs/cgroup/memory.current) >> 20))"
        self.output(shell(f"head -c 100M /dev/zero >/tmp/big; until [ {used} -ge 90 ]; do sleep 0.1; done"), run)
        self.output(shell(f"rm /tmp/big; until [ {used} -lt 90 ]; do sleep 0.1; done"), run)


class SeenLimitsOnGvisor(SeenLimits):
    backend = "runsc"


class PreloadedThreadPools(ServerTest):
    def test_native_preloads_serve_only_the_count_of_cpus_that_they_saw(self):
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("this test needs two CPUs")
        self.start({"pool": {**POOL, "preload": ["numpy"]}, "limits": {"cpus": 2}})
        for cpus, preloaded in ((1.5, True), (1, False)):
            self.await_pools()
            request = python("import sys; print('numpy' in sys.modules)", limits={"cpus": cpus})
            self.assertEqual(self.output(request), f"{preloaded}\n")
