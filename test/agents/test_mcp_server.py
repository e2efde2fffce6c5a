"""`runtier mcp`, spoken to line by line."""

import base64
import itertools
import json
import re
import subprocess
from pathlib import Path

import runtier
from support import (
    ON_GVISOR,
    PATIENCE,
    PNG,
    POLICY,
    RUNTIER,
    SECRET,
    Case,
    children_of,
    has_ended,
    is_running,
    unique_seconds,
    wait_until,
)

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CURRENT = {VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: {}}


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def command(number, line):
    return request(number, "tools/call", name="run_command", arguments={"command": line})


class Peer:
    def __init__(self, *flags):
        self.process = subprocess.Popen([RUNTIER, "mcp", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.terminate()
        self.process.communicate(timeout=PATIENCE)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        number = next(self.ids)
        self.write(json.dumps(request(number, method, **params)).encode())
        return number

    def cancel(self, number):
        message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}
        self.write(json.dumps(message).encode())

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def exchange(self, message):
        self.write(json.dumps(message).encode())
        return self.receive()

    def ask(self, method, **params):
        number, answer = self.send(method, **params), self.receive()
        assert answer["id"] == number, answer
        return answer.get("result", answer.get("error"))

    def call(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    def text(self, tool, fails=False, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"] == fails, result
        return result["content"][0]["text"]

    def tools(self):
        return {tool["name"]: tool for tool in self.ask("tools/list")["tools"]}


class Protocol(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.peer = cls.enterClassContext(Peer("--role", "small"))
        cls.peer.ask("initialize", protocolVersion="2025-11-25")

    def test_the_older_handshake(self):
        for asked, agreed in ("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("1999", "2025-11-25"):
            answer = self.peer.ask("initialize", protocolVersion=asked)
            self.assertEqual((answer["protocolVersion"], answer["capabilities"]), (agreed, {"tools": {}}))
        self.peer.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        self.assertEqual(self.peer.ask("ping"), {})

    def test_malformed_messages_get_errors(self):
        for line, code, words in (
            (b"{", -32700, "not JSON"),
            (b"\0\xff", -32700, "not JSON"),
            (b"[" * 100000, -32700, "not JSON"),
            (b'{"id":1,"id":2}', -32700, "not JSON"),
            (b"[]", -32600, "batches"),
            (b"7", -32600, "object"),
            (b'{"id":1,"method":"ping"}', -32600, "jsonrpc"),
            (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600, "id"),
            (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', -32600, "integer"),
            (b'{"jsonrpc":"2.0","id":1,"method":4}', -32600, "method"),
            (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":3}', -32602, "params"),
            (b'{"jsonrpc":"2.0","id":1,"method":"tools/call"}', -32602, "run_code"),
            (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_cod"}}', -32602, "run_code"),
            (b'{"jsonrpc":"2.0","id":1,"method":"prompts/list"}', -32601, "prompts/list"),
            (b"x" * (33 << 20), -32600, "32Mi"),
        ):
            with self.subTest(line[:80]):
                self.peer.write(line)
                error = self.peer.receive()["error"]
                self.assertEqual(error["code"], code)
                self.assertIn(words, error["message"])
        self.peer.write(b'\r\n{"jsonrpc":"2.0","id":9,"result":{}}\n{"jsonrpc":"2.0","method":"unheard-of"}')
        self.peer.cancel({})
        self.assertIn("alive", self.peer.text("run_command", command="echo alive"))

    def test_bad_arguments_are_told_to_the_model(self):
        for tool, arguments, words in (
            ("run_code", {}, "code"),
            ("run_code", {"code": 3}, "code"),
            ("run_code", {"code": "", "language": "cobol"}, "python"),
            ("run_code", {"code": "", "timeout": -1}, "timeout"),
            ("run_code", {"code": "", "timeout": PATIENCE + 1}, "the most allowed is 10m"),
            ("run_code", {"code": "", "role": "planner"}, "role"),
            ("run_command", {"command": "", "network": ["api.test:443"]}, "network"),
            ("read_file", {"path": "../outside"}, "../outside"),
            ("read_file", {"path": "/etc/passwd"}, "/etc/passwd"),
            ("read_file", {"path": "absent"}, "No such file"),
            ("write_file", {"path": "a", "content": "!", "encoding": "base64"}, "base64"),
            ("write_file", {"path": "a", "content": "x" * (9 << 20)}, "8Mi"),
        ):
            with self.subTest(tool=tool, words=words):
                self.assertIn(words, self.peer.text(tool, fails=True, **arguments))
        self.assertTrue(self.peer.ask("tools/call", name="run_code", arguments=[])["isError"])

    def test_verdicts_are_in_words(self):
        text = self.peer.text("run_code", fails=True, code="print('before'); 1 / 0")
        self.assertRegex(text, r"(?s)^Failed: it exited with code 1.*stdout:\nbefore.*stderr:.*ZeroDivisionError")
        self.assertIn(
            "stopped after 200ms", self.peer.text("run_command", fails=True, command="sleep 600", timeout=0.2)
        )
        self.assertIn("SIGSEGV", self.peer.text("run_command", fails=True, command="kill -SEGV $$"))
        self.assertIn("printed nothing", self.peer.text("run_command", command="true"))

    def test_long_output_keeps_its_head_and_tail(self):
        text = self.peer.text("run_code", code="print('first', '€' * 20000, 'last')")
        self.assertRegex(text, r"stdout:\nfirst €+\n\[\.\.\. \d+ bytes left out.*\]\n€+ last\n$")
        self.assertLess(len(text), 4000)
        self.assertIn("34464 more bytes were beyond", self.peer.text("run_code", code="print('x' * 99999)"))

    def test_binary_output(self):
        text = self.peer.text("run_command", command=r"printf '\0after'; printf 'a\377' >&2")
        self.assertRegex(text, r"(?s)stdout \(6 bytes of binary.*\\x00after.*stderr \(2 bytes of binary.*a\\xff")

    def test_files(self):
        self.peer.text("write_file", path="/workspace/in dir/ü%41?.txt", content="é" * 20000)
        self.assertIn("40000", self.peer.text("run_command", command="wc -c in*/*%41*; printf '\\0' > binary"))
        self.assertRegex(self.peer.text("read_file", path="in dir/ü%41?.txt"), r"^é{15000}\n.*offset 30000")
        self.assertEqual(self.peer.text("read_file", path="in dir/ü%41?.txt", offset=39996), "éé")
        self.assertIn("binary", self.peer.text("read_file", fails=True, path="binary"))
        self.assertEqual(self.peer.text("read_file", path="binary", encoding="base64"), "AA==")

    def test_the_models_own_main_is_kept(self):
        self.peer.text("write_file", path="main.py", content="x = 'mine'")
        self.assertIn("stdout:\nmine", self.peer.text("run_code", code="import main; print(main.x)"))

    def test_a_link_is_followed_in_the_sandbox_and_a_huge_sparse_file_is_not_read(self):
        self.peer.text("run_command", command="ln -s /etc/passwd link; truncate -s 100G sparse.png")
        self.assertIn("agent:x:1000", self.peer.text("read_file", path="link"))
        self.peer.text("read_file", fails=True, path="sparse.png")
        self.peer.text("run_command", command="rm sparse.png")

    def test_each_new_image_comes_back_once(self):
        self.peer.text("write_file", path="given.png", content=base64.b64encode(PNG).decode(), encoding="base64")
        text, image = self.peer.call("run_command", command="mkdir p; cp given.png p/plot.png; date > no.jpg")[
            "content"
        ]
        self.assertRegex(text["text"], r"(?s)no.jpg was saved, but is not attached.*p/plot.png was saved, and is")
        self.assertEqual((image["mimeType"], base64.b64decode(image["data"])), ("image/png", PNG))
        self.assertEqual(len(self.peer.call("run_command", command="true")["content"]), 1)
        self.assertEqual(len(self.peer.call("run_command", command="echo >> p/plot.png")["content"]), 2)
        self.assertEqual(self.peer.call("read_file", path="given.png")["content"][1], image)

    def test_cancelling(self):
        seconds = unique_seconds()
        running = self.peer.send("tools/call", name="run_command", arguments={"command": f"> kept; sleep {seconds}"})
        waiting = self.peer.send("tools/call", name="run_command", arguments={"command": "rm kept"})
        wait_until(lambda: is_running(seconds))
        self.assertEqual(self.peer.ask("ping"), {})
        self.peer.cancel(waiting)
        self.peer.cancel(running)
        self.assertRegex(self.peer.text("run_command", command="ls kept"), "^Succeeded")
        self.assertFalse(is_running(seconds))

    def test_the_reader_has_no_privilege(self):
        self.peer.ask("ping")
        pids = [Path(f"/proc/{pid}") for pid in children_of(self.peer.process.pid)]
        [front] = [pid for pid in pids if (pid / "comm").read_text() == "runtier-mcp\n"]
        self.assertRegex((front / "status").read_text(), r"(?s)Uid:(\t65534){4}.*CapEff:\t0+\n.*Seccomp:\t2")


class Revisions(Case):
    def setUp(self):
        super().setUp()
        self.peer = self.enterContext(Peer("--role", "small"))

    def errors_without_an_id(self):
        for line in b"{", b"[]", b"7", b'{"jsonrpc":"2.0","id":null,"method":"ping"}', b"x" * (33 << 20):
            self.peer.write(line)
            answer = self.peer.receive()
            self.assertIn(answer.pop("error")["code"], (-32700, -32600))
            yield answer

    def test_an_unknown_id_is_left_out_where_the_schema_allows_that(self):
        omitted, null = [{"jsonrpc": "2.0"}] * 5, [{"jsonrpc": "2.0", "id": None}] * 5
        self.assertEqual(list(self.errors_without_an_id()), omitted)
        for revision, expected in ("2025-11-25", omitted), ("2024-11-05", null), ("2025-06-18", null):
            self.peer.ask("initialize", protocolVersion=revision)
            self.assertEqual(list(self.errors_without_an_id()), expected, revision)
        self.assertNotIn("id", self.peer.exchange(request(None, "tools/list", _meta=CURRENT)))
        self.peer.ask("tools/list", _meta=CURRENT)
        self.assertEqual(list(self.errors_without_an_id()), omitted)

    def test_the_current_revision(self):
        self.assertIn("2026-07-28", self.peer.ask("server/discover", _meta=CURRENT)["supportedVersions"])
        listed = self.peer.ask("tools/list", _meta=CURRENT)
        self.assertEqual((listed["resultType"], listed["cacheScope"], listed["ttlMs"]), ("complete", "private", 0))
        refusal = self.peer.ask("tools/list", _meta={VERSION_KEY: "2099-01-01"})
        self.assertEqual((refusal["code"], refusal["data"]["requested"]), (-32022, "2099-01-01"))
        for removed in "ping", "initialize":
            self.assertEqual(self.peer.ask(removed, _meta=CURRENT)["code"], -32601)

    def test_a_request_that_lacks_its_metadata_is_not_served(self):
        self.assertEqual(self.peer.ask("server/discover")["code"], -32602)
        self.peer.ask("server/discover", _meta=CURRENT)
        for meta, missing in (
            ({VERSION_KEY: "2026-07-28"}, CAPABILITIES_KEY),
            ({**CURRENT, CAPABILITIES_KEY: None}, CAPABILITIES_KEY),
            ({CAPABILITIES_KEY: {}}, VERSION_KEY),
            ({**CURRENT, VERSION_KEY: 2026}, VERSION_KEY),
            ({}, VERSION_KEY),
        ):
            for method in "server/discover", "tools/list", "tools/call":
                refusal = self.peer.ask(method, _meta=meta, name="run_command", arguments={"command": "> ran"})
                self.assertEqual(refusal["code"], -32602)
                self.assertIn(missing, refusal["message"])
        self.peer.ask("initialize", protocolVersion="2025-11-25")
        self.assertIn("printed nothing", self.peer.text("run_command", command="ls"))

    def test_only_one_revision_has_batches(self):
        self.assertEqual(self.peer.exchange([request(1, "ping")])["error"]["code"], -32600)
        for revision in "2024-11-05", "2025-06-18", "2025-11-25":
            self.peer.ask("initialize", protocolVersion=revision)
            self.assertEqual(self.peer.exchange([request(1, "ping")])["error"]["code"], -32600)

    def test_a_batch_gets_one_list(self):
        self.peer.ask("initialize", protocolVersion="2025-03-26")
        notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        self.peer.write(json.dumps([notification, notification]).encode())
        replies = self.peer.exchange(
            [
                command("write", "echo kept > a"),
                notification,
                request(1, "ping"),
                command("read", "cat a"),
                request(2, "tools/call", name="absent"),
                request(3, "tools/call", name="run_code"),
                request(4, "initialize", protocolVersion="2025-11-25"),
                request(5, "tools/list", _meta=CURRENT),
                [],
            ]
        )
        self.assertCountEqual(
            [(reply["id"], reply["error"]["code"]) for reply in replies if "error" in reply],
            [(2, -32602), (4, -32600), (5, -32600), (None, -32600)],
        )
        results = {reply["id"]: reply["result"] for reply in replies if "result" in reply}
        self.assertCountEqual(results, ["write", 1, "read", 3])
        self.assertIn("stdout:\nkept", results["read"]["content"][0]["text"])
        self.assertEqual(len(self.peer.exchange([request(number, "ping") for number in range(1024)])), 1024)
        for count in 0, 1025:
            self.assertIn("1 to 1024", self.peer.exchange([notification] * count)["error"]["message"])

    def test_cancelling_part_of_a_batch(self):
        self.peer.ask("initialize", protocolVersion="2025-03-26")
        seconds = unique_seconds()
        batch = [command("running", f"sleep {seconds}"), command("waiting", "true"), command("wanted", "true")]
        self.peer.write(json.dumps(batch).encode())
        wait_until(lambda: is_running(seconds))
        self.assertEqual(self.peer.ask("ping"), {})
        self.peer.cancel("waiting")
        self.peer.cancel("running")
        self.assertEqual([reply["id"] for reply in self.peer.receive()], ["wanted"])

    def test_a_very_long_reply_to_a_batch_comes_in_parts(self):
        self.peer.ask("initialize", protocolVersion="2025-03-26")
        self.peer.text("run_code", code=f"open('a.png', 'wb').write({PNG!r} + bytes(2 << 20))")
        batch = [request(number, "tools/call", name="read_file", arguments={"path": "a.png"}) for number in range(14)]
        first, second = self.peer.exchange(batch), self.peer.receive()
        self.assertEqual([reply["id"] for reply in first + second], list(range(14)))


class Roles(Case):
    def test_the_description_is_the_real_one(self):
        with Peer("--role", "online", "--memory", "100Mi", "--timeout", "90s") as peer:
            tools = peer.tools()
            self.assertEqual(list(tools)[:5], ["run_code", "run_command", "read_file", "write_file", "start_process"])
            self.assertRegex(tools["run_code"]["description"], "javascript.*90s of time, 100Mi .*only: api.test:443")
            code = "import socket; socket.getaddrinfo('other.test', 443)"
            self.assertIn("network policy denied: other.test", peer.text("run_code", fails=True, code=code))

    def test_gvisor_with_lasting_variables(self):
        with Peer("--role", "coder", "--keep-variables") as peer:
            self.assertIn("stdout:\nTrue", peer.text("run_code", code=f"kept = 41; {ON_GVISOR}"))
            self.assertIn("stdout:\n42", peer.text("run_code", code="print(kept + 1)"))
            code = f"class Figure:\n def _repr_png_(self): return {PNG!r}\nf = Figure(); display('shown', f); f"
            text, image = peer.call("run_code", code=code)["content"]
            self.assertRegex(text["text"], r"(?s)displayed:\n'shown'\n.*value:\n<__main__.Figure.*Figures attached: 1")
            self.assertEqual(base64.b64decode(image["data"]), PNG)

    def test_commands_share_a_directory_and_exported_variables(self):
        policy = self.root / "without-bash.json"
        policy.write_text(json.dumps({**POLICY, "languages": {"bash": {"command": ["absent"], "extension": "sh"}}}))
        for flags, shell in ([], "bash"), (["--policy", str(policy)], "sh"):
            with Peer("--role", "trusted", *flags) as peer:
                first = "set -eu; mkdir 'a b'; cd 'a b'; export A=\"it's\ntwo\" B=1; C=local; exit 3"
                self.assertIn("code 3", peer.text("run_command", fails=True, command=first))
                self.assertIn(
                    "line 2" if shell == "bash" else "2:", peer.text("run_command", command=":\nnone; unset B")
                )
                check = 'echo "$PWD $A $B$C ${#KEY} ${BASH:+ba}sh"; '
                check += 'grep -c KEY ~/.runtier-shell | grep -qx 0 && rmdir "$PWD"'
                self.assertIn(
                    f"/workspace/a b it's\ntwo  {len(SECRET)} {shell}\n", peer.text("run_command", command=check)
                )
                self.assertIn("stdout:\n/workspace\n", peer.text("run_command", command="pwd"))

    def test_background_processes(self):
        with Peer("--role", "small") as peer:

            def read_until(words, **arguments):
                return wait_until(lambda: words in (text := peer.text("read_process", **arguments)) and text)

            self.assertIn("no processes", peer.text("list_processes"))
            peer.text("run_command", command="cd /tmp; export A=a")
            echo, sleeper = (
                re.search(r"id (\w+)", peer.text("start_process", command=command))[1]
                for command in ('echo "$PWD $A"; read line; echo "$line" >&2; exit 3', "cd /; sleep 600")
            )
            offset = int(re.search(r"offset (\d+)", read_until("/tmp a", id=echo))[1])
            peer.text("write_process", id=echo, input="typed\n")
            self.assertEqual(
                read_until("code 3", id=echo, offset=offset), "Failed: it exited with code 3.\n\noutput:\ntyped\n"
            )
            self.assertRegex(peer.text("list_processes"), rf"{echo}: .*exited\n{sleeper}: .*running\n")
            peer.text("stop_process", id=sleeper)
            read_until("cancelled", id=sleeper)
            self.assertIn("stdout:\n/tmp\n", peer.text("run_command", command="pwd"))
            for bad, words in ("..", "not a process's id"), ("abc", "no process"):
                self.assertIn(words, peer.text("stop_process", fails=True, id=bad))
            self.assertIn("arguments", peer.text("list_processes", fails=True, id=echo))

    def test_running_out_of_memory_keeps_the_workspace(self):
        with Peer("--role", "small") as peer:
            peer.text("run_command", command="echo kept >f")
            self.assertIn(
                "out of memory. The limit is 64Mi", peer.text("run_code", fails=True, code="b'x' * (1 << 28)")
            )
            self.assertRegex(
                peer.text("run_command", command="cat f"), "(?s)home are kept.*did not survive.*stdout:\nkept"
            )
        with Peer("--role", "forgetful") as peer:
            self.assertNotIn("kept", peer.text("run_code", fails=True, code="open('f', 'w'); b'x' * (1 << 28)"))
            self.assertRegex(peer.text("run_command", command="! test -e f"), "^Note: .*lost: it ran out of memory")

    def test_the_model_hears_of_a_pause_and_of_an_end(self):
        path, _ = self.start_server()
        client, flags = runtier.Client(socket=path), ("--role", "small", "--socket", path, "--session", "work")
        paused, ended = "(?s)^Note: .*did not survive.*home are kept", "^Note: the session has ended.*its caller ended"
        with Peer(*flags) as peer:
            self.assertRegex(peer.text("run_command", command="mkdir d; cd d; >f"), "^Succeeded")
            client.get_session("work").pause()
            self.assertRegex(peer.text("start_process", command="sleep 600"), paused)
        client.get_session("work").pause()
        with Peer(*flags) as peer:
            self.assertRegex(peer.text("run_command", command="ls"), paused + ".*stdout:\nf\n")
            self.assertRegex(peer.text("run_command", command="true"), "^Succeeded")
            client.get_session("work").close()
            self.assertRegex(peer.text("read_file", fails=True, path="d/f"), ended)
        client.get_session("work").close()
        with Peer(*flags) as peer:
            self.assertRegex(peer.text("run_command", command="true"), ended)
            self.assertRegex(peer.text("run_command", command="true"), "^Succeeded")
        client.get_session("work").close()

    def test_approval(self):
        with Peer("--role", "approved") as peer:
            self.assertCountEqual(peer.tools(), ["run_code", "run_command"])
            self.assertIn("stdout:\nran", peer.text("run_command", command="echo ran"))
        with Peer("--role", "refused") as peer:
            self.assertIn("denied by policy", peer.text("run_command", fails=True, command="echo ran"))

    def test_an_operators_mistake_stops_it(self):
        for flags, words in (
            ([], "--role"),
            (["--role", "codr"], "coder"),
            (["--role", "coder", "--tier", "container"], "tier"),
            (["--role", "broken"], "broken"),
            (["--role", "coder", "--session", "a"], "--socket"),
            (["--role", "approved", "--memory", "64Mi"], "--memory"),
            (["--role", "coder", "--policy", str(self.root / "absent")], "absent"),
            (["--role", "coder", "--socket", str(self.root / "absent")], "runtier serve"),
        ):
            with self.subTest(flags):
                done = subprocess.run([RUNTIER, "mcp", *flags], input="", capture_output=True, text=True)
                self.assertEqual((done.returncode, done.stdout), (125, ""))
                self.assertIn(words, done.stderr)

    def test_nothing_outlives_it(self):
        for ending in "terminate", "kill":
            with self.subTest(ending), Peer("--role", "planner") as peer:
                seconds = unique_seconds()
                peer.send("tools/call", name="run_command", arguments={"command": f"sleep {seconds}"})
                wait_until(lambda seconds=seconds: is_running(seconds))
                children = children_of(peer.process.pid)
                getattr(peer.process, ending)()
                wait_until(lambda children=children: all(map(has_ended, children)))
                wait_until(lambda seconds=seconds: not is_running(seconds))

    def test_with_a_server_only_a_named_session_lasts(self):
        path, _ = self.start_server()
        with Peer("--role", "pooled", "--socket", path, "--session", "crew") as peer:
            self.assertEqual(len(peer.call("run_code", code=f"open('plot.png', 'wb').write({PNG!r})")["content"]), 2)
        with Peer("--role", "pooled", "--socket", path, "--session", "crew") as peer:
            [text] = peer.call("run_command", command="ls")["content"]
            self.assertIn("plot.png", text["text"])
        with Peer("--role", "pooled", "--socket", path) as peer:
            self.assertNotIn("plot.png", peer.text("run_command", command="ls"))
        self.assertEqual([session.description["name"] for session in runtier.Client(socket=path).sessions()], ["crew"])
