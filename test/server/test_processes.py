"""A session's detached processes, and jobs whose stdin is sent while they run."""

import json
import os
import subprocess
import sys

from serving import PATIENCE, RUNTIER, SLEEP, ServerTest, check_against_api, shell, until
from terminals import User, use_bash

SESSION = "/v1/sessions/s"
PROCESSES = f"{SESSION}/processes"
MIB = 1 << 20


class ProcessTest(ServerTest):
    def open_session(self, role=None, **policy):
        self.start(role, **policy)
        self.assertEqual(self.call("POST", "/v1/sessions", {"name": "s"})[0], 200)

    def detach(self, request):
        return f"{PROCESSES}/{self.run_job(request, PROCESSES)['id']}"

    def follow(self, process, query=""):
        connection = self.send("GET", f"{process}/output{query}")
        self.addCleanup(connection.close)
        response = connection.getresponse()
        self.assertEqual(json.loads(response.readline())["event"], "started")
        for line in response:
            check_against_api("GET", f"{process}/output", 200, response.headers["Content-Type"], json.loads(line))
            yield json.loads(line)

    def wait(self, process):
        (result,) = self.follow(process, f"?offset={1 << 62}")
        return result


class Processes(ProcessTest):
    def test_start_and_come_back(self):
        (self.dir / "secret").write_text("hunter2hunter2")
        (self.dir / "secret").chmod(0o600)
        secrets = {"s": {"file": "secret", "env": "S"}}
        self.open_session({"secrets": ["s"], "limits": {"output": "1Ki"}}, secrets=secrets, server={"concurrency": 1})
        echo = self.detach(shell('trap "echo usr1" USR1; echo "$$ $S"; read a; read b; echo "$a$b" >&2; cat; exit 3'))
        events = self.follow(echo)
        first, state = next(events), self.call("GET", echo)[1]
        self.assertEqual(first["text"], f"{state['pid']} {'*' * 14}\n")
        self.assertEqual((state["state"], state["offset"], state["result"]), ("running", first["offset"], None))

        # Neither the process nor its follower takes the server's only slot, but the session counts at its limit.
        self.assertEqual(self.output(shell(f"kill -0 {state['pid']} && echo there"), f"{SESSION}/run"), "there\n")
        inspected = self.call("GET", SESSION)[1]
        self.assertTrue(inspected["usage"]["has_processes"])
        self.assertGreaterEqual(self.metric("memory_committed_bytes"), inspected["limits"]["memory_bytes"])

        self.assertEqual(self.call("POST", f"{echo}/stdin", "é\nb\n".encode())[0], 200)
        second = next(events)
        self.assertEqual((second["stream"], second["text"]), ("stderr", "éb\n"))
        rest = list(self.follow(echo, f"?offset={first['offset']}&follow=false"))
        self.assertEqual(rest, [second, {"event": "end", "offset": first["offset"] + 4}])
        self.call("POST", f"{echo}/stdin?close=true", b"\xff" + b"x" * 5000)
        *pieces, result = events
        self.assertEqual(sum(len(piece["text"]) for piece in pieces), 5001)
        self.assertEqual((result["exit_code"], result["stdout_truncated"], result["masked"]), (3, False, 1))
        self.assertEqual(self.call("GET", echo)[1]["result"], result)
        self.assert_refused(self.call("POST", f"{echo}/stdin", b"late"), 409, "conflict", "ended")
        until(lambda: self.metric("memory_committed_bytes") < inspected["limits"]["memory_bytes"], "its idle count")

        # A flood with a reader that has stalled keeps its last MiB, and says what it dropped.
        flood = self.detach(shell("read go; yes | head -c 5000000; echo last"))
        stalled = self.send("GET", f"{flood}/output")
        self.addCleanup(stalled.close)
        self.call("POST", f"{flood}/stdin", b"\n")
        result = self.wait(flood)
        self.assertEqual(
            (len(result["stdout"]), result["stdout"][-5:], result["stdout_truncated"]), (MIB, "last\n", True)
        )
        self.assertEqual(
            next(self.follow(flood)), {"event": "dropped", "bytes": 5000005 - MIB, "offset": 5000005 - MIB}
        )
        lines = [json.loads(line) for line in stalled.getresponse()]
        self.assertEqual(sum(line.get("bytes") or len(line.get("text", "")) for line in lines), 5000005)

        sleeper, tree = self.detach(SLEEP), self.detach(shell("setsid sleep 500 & echo $! >child; echo; sleep 500"))
        self.call("POST", f"{sleeper}/signal", {"signal": "term"})
        self.assertEqual(self.wait(sleeper)["signal"], "SIGTERM")
        next(self.follow(tree))
        self.call("DELETE", tree)
        self.assertEqual(self.call("GET", tree)[1]["status"], "cancelled")
        self.output(shell("! kill -0 $(cat child)"), f"{SESSION}/run")

        sizes = "trap 'stty size' WINCH; stty size; while :; do sleep 0.02; done"
        terminal = self.detach(shell(sizes, tty={"cols": 100, "rows": 30}))
        events = (event for event in self.follow(terminal) if event.get("text") != "\r\n")
        self.assertEqual(next(events)["text"].strip(), "30 100")
        self.call("POST", f"{terminal}/resize", {"cols": 50, "rows": 20})
        self.assertEqual(next(events)["text"].strip(), "20 50")

        listed = self.call("GET", PROCESSES)[1]["processes"]
        self.assertEqual([each["status"] for each in listed], ["exited", "exited", "signaled", "cancelled", None])
        self.call("DELETE", SESSION)
        *_, last = events
        self.assertEqual((last["status"], last["state_lost"]), ("cancelled", True))
        for event in "decision", "result":
            self.assertLessEqual({each["id"] for each in listed}, {record["id"] for record in self.audit(event)})


class ProcessesOnGvisor(Processes):
    backend = "runsc"


class ProcessesOnShim(Processes):
    backend = "shim"


class Rules(ProcessTest):
    def test_bad_input_and_bounds(self):
        self.open_session({"limits": {"pids": 200}}, callers=[{"name": "other", "uid": 1001, "roles": ["job"]}])
        sleeper, run = self.detach({**SLEEP, "stdin": ""}), self.sleeper(f"{SESSION}/run")
        for method, path, body, status, words in (
            ("POST", PROCESSES, shell("", key="k"), 400, "key"),
            ("POST", PROCESSES, shell("", collect=["*"]), 400, "collect"),
            ("POST", PROCESSES, shell("", limits={"memory": "64Mi"}), 403, "limits.memory"),
            ("GET", f"{PROCESSES}/absent", None, 404, "no process"),
            ("POST", f"{sleeper}/signal", {"signal": "SIGNONE"}, 400, "SIGTERM"),
            ("POST", f"{sleeper}/signal", b"[", 400, "JSON"),
            ("POST", f"{sleeper}/resize", {"cols": 1, "rows": 1}, 409, "no terminal"),
            ("POST", f"{sleeper}/stdin", b"x", 409, "all of its stdin"),
            ("POST", f"{sleeper}/stdin?close=1", b"x", 400, "true or false"),
            ("GET", f"{sleeper}/output?offset=-1", None, 400, "offset"),
            ("POST", f"/v1/runs/{run.id}/stdin", b"x", 409, "not interactive"),
            ("POST", "/v1/run/interactive", shell("", stdin="x"), 400, "stdin"),
            ("POST", "/v1/run/interactive", shell("", key="k"), 400, "key"),
        ):
            with self.subTest(path):
                reply = self.call(method, path, body)
                self.assertEqual(reply[0], status, reply)
                self.assertIn(words, reply[1]["error"]["message"])
        self.assert_refused(self.call("GET", sleeper, uid=1001), 404, "not_found")
        self.assert_refused(self.call("POST", f"/v1/runs/{run.id}/stdin", b"x", uid=1001), 404, "not_found")
        for request in {"argv": ["absent"]}, {"argv": ["true"], "cwd": "absent"}, {"argv": ["absent"], "tty": {}}:
            answer = self.call("POST", sleeper.rpartition("/")[0], request)[1]
            self.assertEqual((answer["status"], answer["pid"]), ("exec_failed", None), "the start itself says so")

        # A writer to a process that does not read, and the most followers there can be, hold up nothing else.
        deaf = self.detach(SLEEP)
        writer = self.threads.submit(self.call, "POST", f"{deaf}/stdin", bytes(4 * MIB))
        followers = [self.send("GET", f"{deaf}/output").getresponse() for _ in range(256)]
        self.assert_refused(self.call("GET", f"{deaf}/output"), 429, "busy", "256")
        for _ in range(30):
            self.detach({"argv": ["sleep", "500"]})
        self.assert_refused(self.call("POST", PROCESSES, SLEEP), 429, "busy", "32")
        self.assertFalse(writer.done())
        self.call("DELETE", deaf)
        self.assert_refused(writer.result(), 409, "conflict", "ended")
        self.assertEqual({json.loads(each.readlines()[-1])["status"] for each in followers}, {"cancelled"})
        for _ in range(66):
            ended = self.detach({"argv": ["true"]})
            self.wait(ended)
        self.assertEqual(len(self.call("GET", PROCESSES)[1]["processes"]), 31 + 64)
        self.assert_refused(self.call("GET", deaf), 404, "not_found")

    def test_a_process_keeps_a_session_from_being_idle_but_not_from_its_lifetime(self):
        self.open_session()
        process = self.detach(SLEEP)
        self.call("POST", "/v1/sessions", {"name": "unused"})
        self.reload(server={"sessions": {"idle_timeout": "100ms"}})
        until(lambda: self.events("session_paused"), "the pause of the unused session")
        self.assertEqual(self.call("GET", process)[1]["state"], "running")
        events = self.follow(process)
        next(events)
        self.reload(server={"sessions": {"lifetime": "100ms"}})
        self.assertEqual(next(events)["status"], "cancelled")
        self.assert_refused(self.call("GET", process), 410, "session_ended", "lifetime")


class CommandLine(ProcessTest):
    def popen(self, *arguments, **streams):
        program = subprocess.Popen([RUNTIER, *arguments], env={"RUNTIER_SOCKET": self.socket}, **streams)
        self.addCleanup(program.communicate)
        self.addCleanup(program.kill)
        return program

    def test_detached_processes(self):
        self.open_session()
        code = "trap 'echo bye >&2; exit 4' INT; cat; sleep 500"
        started = self.cli("run", "--session", "s", "--detach", "-i", "--", "sh", "-c", code, stdin=b"\xff\n")
        process = started.stdout.decode().strip()
        until(lambda: self.cli("session", "logs", "s", process).stdout == b"\xff\n", "its output")
        self.assertRegex(self.cli("session", "ps", "s").stdout.decode(), rf"{process} +\d+ +running .* sh -c trap")
        self.assertEqual(self.cli("session", "kill", "s", process, "--signal", "INT").returncode, 0)
        logs = self.cli("session", "logs", "s", process, "--follow")
        self.assertEqual((logs.stdout, logs.stderr), (b"\xff\n", b"bye\n"))
        self.assertEqual(json.loads(self.cli("session", "inspect", "s", process).stdout)["exit_code"], 4)
        self.assertEqual(json.loads(self.cli("session", "inspect", "s").stdout)["state"], "running")
        self.assertEqual(self.cli("session", "logs", "s", "absent").returncode, 125)
        self.assertIn(b"--session", self.cli("run", "--detach", "--", "true").stderr)

    def test_stdin_streams(self):
        check = "import json, sys; sys.exit(json.load(sys.stdin)['request']['stdin'] != 'x' * 300000)"
        self.open_session(roles={"asks": {"approval": {"command": [sys.executable, "-c", check]}}})
        for where in (), ("--session", "s"):
            program = self.popen("run", *where, "--", "sh", "-c", "read a; echo $a; wc -c", stdin=-1, stdout=-1)
            os.write(program.stdin.fileno(), b"first\n")
            self.assertEqual(program.stdout.readline(), b"first\n")
            self.assertEqual(program.communicate(bytes(20 * MIB), PATIENCE)[0], b"%d\n" % (20 * MIB))
            # The job ends although its stdin never does.
            program = self.popen("run", *where, "--", "sh", "-c", "exit 7", stdin=-1)
            self.assertEqual(program.wait(PATIENCE), 7)
        approved = self.cli("run", "--role", "asks", "--", "wc", "-c", stdin=b"x" * 300000)
        self.assertEqual(approved.stdout, b"300000\n", approved.stderr)

    def test_a_terminal(self):
        self.open_session()
        for where in (), ("--session", "s"):
            command = [RUNTIER, "run", *where, "-it", "--", "bash", "--norc"]
            use_bash(self, User(self, command, {"RUNTIER_SOCKET": self.socket}))
