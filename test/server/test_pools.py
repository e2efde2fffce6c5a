"""A warm job cannot tell that it is warm, and nothing of it reaches the next."""

import os
import signal
from pathlib import Path

from serving import ServerTest, children_of, descendants_of, python, shell, until

POOL = {"size": 1, "language": "python", "preload": ["json", "csv", "tempfile"]}
SELF_PORTRAIT = """
import gc, os, resource, signal, sys
names = sorted(globals())
print(sys.argv, sys.orig_argv, sys.path, sys.flags, len(sys.meta_path), __name__, __file__, __spec__, names)
print(sys.modules["__main__"].__dict__ is globals(), sys._getframe().f_back, sys.modules.get("sitecustomize"))
print(sorted(os.environ.items()), type(os.environ), os.getcwd(), os.getresuid())
print(os.umask(0), os.getpgrp() == os.getpid())
print(sorted(os.listdir("/proc/self/fd")), os.listdir("/dev/shm"), sorted(os.listdir(".")))
print(os.path.exists("/dev/.python"))
print([resource.getrlimit(n) for n in (resource.RLIMIT_NOFILE, resource.RLIMIT_STACK, resource.RLIMIT_CORE)])
print([signal.getsignal(n) for n in (2, 13, 15)], gc.isenabled(), repr(sys.stdin.read()), sys.stdout.write_through)
os.system("env | sort")
try: os.chroot("/")
except OSError as error: print(error)
class Last:
    def __del__(self): print("finalised", names is not None)
last = Last()
def fail(): raise ValueError("mine")
fail()
"""
COUNT_FORKS = """
import os, time
count = 1
try:
    while count < 40:
        if os.fork() == 0: time.sleep(500)
        count += 1
except BlockingIOError: print(count)
"""
IS_PRELOADED = "import sys; print('csv' in sys.modules)"


class PoolTest(ServerTest):
    def write_policy(self, role=None, **rest):
        """These tests are about the members that take jobs."""
        super().write_policy({"workspace": "memory", **(role or {})}, **rest)

    def warm(self, request):
        self.await_pools()
        result = self.run_job(request)
        self.assertTrue(result["warm"], result)
        return result

    def member(self):
        """The worker and the keeper of the only one."""
        (found,) = ((worker, keeper) for worker in children_of(self.process.pid) for keeper in children_of(worker))
        return found

    def start_with_preload(self, code, role, also=(), **rest):
        """The module is called `early`."""
        (self.dir / "lib").mkdir(exist_ok=True)
        (self.dir / "lib/early.py").write_text(code)
        language = {"command": ["python3"], "extension": "py", "env": {"PYTHONPATH": "/opt/lib"}}
        mounts = [{"source": str(self.dir / "lib"), "path": "/opt/lib"}]
        pool = {**POOL, "preload": ["early", *also]}
        self.start({"pool": pool, "mounts": mounts, **role}, languages={"python": language}, **rest)


class Pools(PoolTest):
    def test_a_warm_job_sees_what_a_cold_one_does(self):
        self.start({"pool": POOL}, roles={"cold": {}})
        request = python(
            SELF_PORTRAIT,
            args=["a b", "", "é"],
            env={"MODE": "x=y", "USER": "u"},
            stdin="in\n",
            files=[{"path": "data/a.txt", "text": ""}],
        )
        warm, cold = self.warm(request), self.run_job({**request, "role": "cold"})
        self.assertFalse(cold["warm"])
        self.assertIn("finalised True", cold["stdout"])
        for key in "stdout", "stderr", "status", "exit_code", "limits":
            self.assertEqual(warm[key], cold[key])
        self.assertEqual(self.warm(python(IS_PRELOADED, args=["a"], env={"MODE": "x"}))["stdout"], "True\n")

    def test_nothing_of_one_job_is_visible_to_the_next(self):
        self.start({"pool": POOL})
        first = "import json, os, random; json.mark = 1; os.environ['MARK'] = '1'; print(random.random()); "
        first += "os.system('touch a /tmp/a /dev/shm/a ~/a; sleep 500 &')"
        second = "import json, os, random; print(random.random()); print(hasattr(json, 'mark'), 'MARK' in os.environ); "
        second += (
            "print(sum(name.isdigit() for name in os.listdir('/proc'))); os.system('find . /tmp /dev/shm ~ -type f')"
        )
        drawn = self.warm(python(first))["stdout"]
        drawn_again, rest = self.warm(python(second))["stdout"].split("\n", 1)
        self.assertNotEqual(drawn.strip(), drawn_again)
        self.assertEqual(rest, "False False\n2\n./main.py\n")

    def test_tighter_limits_hold_when_warm(self):
        self.start({"pool": POOL, "limits": {"memory": "128Mi"}})
        self.assertEqual(self.warm(python(COUNT_FORKS, limits={"pids": 5}))["stdout"], "5\n")
        self.assertEqual(self.warm(python("while True: pass", limits={"timeout": "200ms"}))["status"], "timeout")
        self.await_pools()
        hog = self.run_job(python("b'x' * (96 << 20)", limits={"memory": "64Mi"}))
        self.assertEqual((hog["status"], hog["warm"]), ("out_of_memory", self.backend != "shim"))
        fits = self.warm(python("b'x' * (96 << 20)"))
        self.assertEqual(fits["exit_code"], 0)
        self.assertTrue(90 << 20 < fits["usage"]["peak_memory_bytes"] < 120 << 20, fits)

    def test_a_job_whose_member_dies_first_runs_once_in_another_sandbox(self):
        """The approval comes between the taking of the member and the job's start."""
        pids = self.dir / "pids"
        approval = {"command": ["/bin/sh", "-c", f"echo >>{pids}.asked; kill -9 $(cat {pids}); exit 0"]}
        self.start({"pool": POOL, "approval": approval})
        pids.write_text(" ".join(map(str, descendants_of(self.member()[1]))))
        result = self.run_job(python("print('ran')"))
        self.assertEqual((result["status"], result["stdout"], result["error"]), ("exited", "ran\n", None))
        self.assertFalse(result["warm"])
        self.assertEqual((self.dir / "pids.asked").read_text(), "\n")
        self.assertEqual([record["status"] for record in self.audit("result")], ["exited"])

    def test_preloads_are_held_to_the_roles_memory(self):
        self.start_with_preload("b'x' * (200 << 20)", {"limits": {"memory": "64Mi"}})
        self.assertIn("more than the role's 64Mi of memory", self.events("pool")[0]["message"])
        self.assertEqual(self.warm(python("import sys; print('early' in sys.modules)"))["stdout"], "False\n")


class PoolsOnGvisor(Pools):
    backend = "runsc"


class PoolsOnCrun(Pools):
    backend = "crun"


class PoolsOnShim(Pools):
    backend = "shim"


class Maintenance(PoolTest):
    def test_a_job_that_could_tell_gets_a_new_interpreter(self):
        self.start({"pool": POOL})
        shadow = python("import csv; print(csv.mine)", files=[{"path": "csv.py", "text": "mine = 1"}])
        self.assertEqual(self.warm(shadow)["stdout"], "1\n")
        package = python("import json; print(json.mine)", files=[{"path": "json/__init__.py", "text": "mine = 2"}])
        self.assertEqual(self.warm(package)["stdout"], "2\n")
        self.assertEqual(self.warm(python("print(__debug__)", env={"PYTHONOPTIMIZE": "1"}))["stdout"], "False\n")
        self.assertEqual(self.warm(python("print(__debug__)", interpreter_args=["-O"]))["stdout"], "False\n")
        self.assertEqual(self.warm(python("print(__file__)", filename="a/b.*"))["stdout"], "/workspace/a/b.py\n")
        own_main = python("import main; print(main.mine)", files=[{"path": "main.py", "text": "mine = 3"}])
        self.assertEqual(self.warm(own_main)["stdout"], "3\n")
        self.assertEqual(self.warm(python(IS_PRELOADED, env={"TZ": "EST5"}))["stdout"], "False\n")
        self.assertEqual(self.warm(shell("set -- /proc/[0-9]*; echo $#"))["stdout"], "2\n")
        self.assertEqual(self.warm(shell("echo small", limits={"memory": "4Mi"}))["stdout"], "small\n")

    def test_a_variable_that_a_preload_has_read_counts_too(self):
        self.start(
            {"pool": {**POOL, "preload": ["csv", "sysconfig"]}},
            roles={"native": {"pool": {**POOL, "preload": ["csv", "numpy"]}}},
        )
        self.assertEqual(self.warm(python(IS_PRELOADED, env={"ANY": "1"}))["stdout"], "True\n")
        self.assertEqual(self.warm(python(IS_PRELOADED, role="native"))["stdout"], "True\n")
        self.assertEqual(self.warm(python(IS_PRELOADED, role="native", env={"ANY": "1"}))["stdout"], "False\n")

    def test_what_a_sandbox_has_fixed_runs_cold(self):
        self.start({"pool": POOL})
        for request in python("1", limits={"disk": "1Mi"}), python("1", tier="high"):
            self.assertFalse(self.run_job(request)["warm"])
        self.assertEqual(self.metric("pool_ready"), 1)
        self.assertEqual(self.metric("runs_total", warm="false", status="exited"), 2)

    def test_a_new_secret_reaches_the_next_job_and_is_masked(self):
        secret = self.dir / "secret"
        secret.write_text("first-value")
        secret.chmod(0o600)
        self.start({"pool": POOL, "secrets": ["key"]}, secrets={"key": {"file": str(secret), "env": "KEY"}})
        request = python("import os; print(os.environ['KEY'], len(os.environ['KEY']))")
        self.assertEqual(self.warm(request)["stdout"], "*********** 11\n")
        self.await_pools()
        secret.write_text("the-second-value")
        self.assertEqual(self.output(request), "**************** 16\n")

    def test_a_python_that_cannot_wait_still_leaves_a_warm_sandbox(self):
        languages = {"python": {"command": ["python3", "-I"], "extension": "py"}}
        self.start({"pool": POOL}, languages=languages)
        self.assertEqual(self.warm(python(IS_PRELOADED))["stdout"], "False\n")
        self.assertIn("cannot be started ahead", self.events("pool")[0]["message"])
        self.reload({"pool": {**POOL, "preload": ["absent_module", "csv"]}})
        self.assertEqual(self.warm(python(IS_PRELOADED))["stdout"], "True\n")
        self.assertIn("cannot preload absent_module", self.events("pool")[-1]["message"])

    def test_preloads_have_the_roles_pids_and_no_secret_and_the_job_has_the_secret(self):
        (self.dir / "secret").write_text("the-value")
        secrets = {"key": {"file": "secret", "env": "TEST_API_KEY"}}
        early = """import _thread, time
had_secret, threads = b'the-value' in open('/proc/self/environ', 'rb').read(), 0
try:
    for threads in range(50): _thread.start_new_thread(time.sleep, (500,))
except RuntimeError: pass"""
        self.start_with_preload(early, {"secrets": ["key"], "limits": {"pids": 20}}, secrets=secrets)
        code = "import os, sys; e = sys.modules['early']; print(e.had_secret, e.threads, os.environ['TEST_API_KEY'])"
        self.assertEqual(self.warm(python(code))["stdout"], "False 19 *********\n")

    def test_only_a_preload_that_reads_a_secret_costs_the_job_its_interpreter(self):
        (self.dir / "secret").write_text("2")
        code = python("import sys; print('early' in sys.modules); import early; print(bool(early.value))")
        for early, variable, output in (
            ("import os; value = os.environ.get('TEST_API_KEY')", "TEST_API_KEY", "False\nTrue\n"),
            ("import numpy; value = 1", "TEST_API_KEY", "True\nTrue\n"),
            ("import numpy; value = 1", "NPY_DISABLE_CPU_FEATURES", "False\nTrue\n"),
        ):
            self.start_with_preload(early, {"secrets": ["key"]}, secrets={"key": {"file": "secret", "env": variable}})
            self.assertEqual(self.warm(code)["stdout"], output, variable)
            self.stop()

    def test_a_job_whose_member_dies_under_it_does_not_run_again(self):
        self.start({"pool": POOL})
        keeper = self.member()[1]
        stream = self.sleeper()
        os.kill(keeper, signal.SIGTERM)
        result = stream.result()
        self.assertEqual((result["error"]["code"], result["stdout"]), ("sandbox_failed", "ready\n"))
        self.assertEqual(len(self.audit("decision")), 1)

    def test_an_order_that_a_killed_supervisor_never_read_goes_to_another(self):
        self.start({"pool": POOL})
        worker = self.member()[0]
        os.kill(worker, signal.SIGSTOP)
        until(lambda: ") T " in Path(f"/proc/{worker}/stat").read_text(), "its stop")
        sent = self.send("POST", "/v1/run", python("print('ran')", key="k"))
        until(lambda: self.metric("running") == 1, "the order")
        os.kill(worker, signal.SIGKILL)
        status, result = self.receive(sent)
        self.assertEqual((status, result["stdout"], result["warm"]), (200, "ran\n", False))

    def test_a_dead_member_is_replaced(self):
        self.start({"pool": POOL})
        os.kill(self.member()[1], signal.SIGTERM)
        until(lambda: self.events("pool_member_lost"), "the loss being noticed")
        self.assertEqual(self.warm(python("print(1)"))["stdout"], "1\n")

    def test_a_pool_that_cannot_fill_backs_off_and_is_not_ready(self):
        broken = {"class": {"backend": "runc", "path": "/bin/false"}, "gvisor": {"backend": "runsc"}}
        self.start({"pool": POOL}, ready=False, runtime_classes=broken)
        until(lambda: len(self.events("pool_member_lost")) >= 3, "three tries")
        self.assertLess(len(self.events("pool_member_lost")), 10)
        self.assert_refused(self.call("GET", "/readyz"), 503, "server_unavailable", "pool")
        self.assertEqual(self.call("GET", "/healthz")[0], 200)
        self.assert_refused(self.call("POST", "/v1/run", python("1")), 503, "tier_unavailable")

    def test_a_reload_retires_the_pools_and_a_bad_file_changes_nothing(self):
        self.start({"pool": POOL})
        self.reload({"pool": {**POOL, "preload": []}, "limits": {"pids": 7}})
        self.assertEqual(self.warm(python(IS_PRELOADED))["stdout"], "False\n")
        (self.dir / "policy.json").write_text("roles: [")
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.events("reload_failed"), "the refusal")
        self.assertEqual(self.warm(python("1"))["limits"]["pids"], 7)
