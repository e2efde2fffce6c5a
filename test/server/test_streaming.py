"""Large requests and results pass through the server without filling its memory or keeping a slot."""

import base64
import hashlib
import http.client
import json
import random
import sys
from pathlib import Path

from serving import SANITIZED, ServerTest, children_of, python, shell, until

MIB = 1 << 20
FILES = "for n in $(seq 24); do truncate -s 1M $n; done"


class Streaming(ServerTest):
    def peaks(self):
        """The most memory that each of the server's own processes has had, by its name."""
        peaks = {}
        for pid in self.process.pid, *children_of(self.process.pid):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            name = status["Name"].strip()
            peaks[name] = max(peaks.get(name, 0), int(status.get("VmHWM", "0 kB").split()[0]) << 10)
        return peaks

    def test_large_input_output_and_files_take_little_memory(self):
        self.start({"limits": {"output": "40Mi"}})
        # A session's worker stays, so its peak can be read afterwards.
        run = f"/v1/sessions/{self.call('POST', '/v1/sessions', {})[1]['id']}/run"
        data = random.Random(1).randbytes(30 * MIB)
        encoded, text = base64.b64encode(data).decode(), "é\n😀" * (3 * MIB)
        request = {
            **shell(f"cat; cat text >&2; {FILES}\n#" + "x" * (8 * MIB), collect=["*"], key="large"),
            "stdin_base64": encoded,
            "files": [{"path": "data", "base64": encoded}, {"path": "text", "text": text}],
        }
        connection = self.send("POST", run, request)
        response = connection.getresponse()
        start = response.read(MIB)
        peaks = self.peaks()
        result = json.loads(start + response.read())
        files = {file["path"]: file for file in result["files"]}
        self.assertTrue(result["stdout_base64"] == encoded == files["data"]["base64"])
        self.assertTrue(result["stderr"] == text == files["text"]["text"])
        self.assertTrue(files["24"]["text"] == "\0" * MIB)
        self.assertEqual(self.audit("decision")[0]["code_sha256"], hashlib.sha256(request["code"].encode()).hexdigest())
        self.assertEqual(peaks.keys(), {"runtier", "runtier-front", "runtier-spawner", "runtier-worker"})
        if not SANITIZED:  # ASan holds on to freed memory.
            self.assertLess(sum(peaks.values()), 48 * MIB, peaks)

    def test_an_approver_gets_a_large_job_from_a_file(self):
        check = "import json, sys; sys.exit(json.load(sys.stdin)['request']['stdin'] != 'x' * (5 << 20))"
        self.start({"approval": {"command": [sys.executable, "-c", check]}})
        self.assertEqual(self.output(python("print(len(input()))", stdin="x" * (5 * MIB))), f"{5 * MIB}\n")

    def test_a_slow_reader_keeps_neither_the_slot_nor_the_session(self):
        self.start(server={"concurrency": 1})
        session = f"/v1/sessions/{self.call('POST', '/v1/sessions', {})[1]['id']}/run"
        request = shell("yes | head -c 1000000; head -c 3M /dev/urandom >f", collect=["f"])
        waiting = [(self.send("POST", path, request).getresponse(), path) for path in ("/v1/run", session)]
        stream = self.stream(request)
        for path in "/v1/run", session:
            self.assertEqual(self.output(shell("echo next"), path), "next\n")
        self.process.terminate()
        until(lambda: self.events("draining"), "the drain")
        for result in *(json.load(response) for response, _ in waiting), stream.result():
            self.assertEqual((len(result["stdout"]), result["files"][0]["bytes"]), (1000000, 3 * MIB))
        self.assertEqual(self.process.wait(60), 0)

    def test_a_caller_with_too_many_unread_results_waits_until_it_has_read_one(self):
        self.start()
        run = f"/v1/sessions/{self.call('POST', '/v1/sessions', {})[1]['id']}/run"
        unread = [self.send("POST", run, shell("head -c 200K /dev/zero")).getresponse() for _ in range(128)]
        waiting = self.send("POST", run, shell("echo next"))
        until(lambda: self.metric("queued"), "its place in the queue")
        self.assertEqual((self.metric("running"), len(self.audit("result"))), (0, 128))
        self.assertEqual(len(json.load(unread[0])["stdout"]), 200 << 10)
        self.assertEqual(self.receive(waiting, path=run)[1]["stdout"], "next\n")
        for response in unread:
            response.close()

    def test_a_large_request_that_is_refused_gets_its_answer(self):
        self.start()
        body = b" " * (20 * MIB)
        for method, path, headers, status in (
            ("POST", "/v1/run", {"Authorization": "Bearer wrong"}, 401),
            ("POST", "/v1/absent", {}, 404),
            ("PUT", "/v1/sessions/absent/files/f", {}, 404),
            ("POST", "/v1/run", {}, 413),
        ):
            for sent in body, iter([body]):
                connection = http.client.HTTPConnection("runtier")
                connection.sock = self.raw_socket()
                connection.request(method, path, sent, headers)
                self.assertEqual(self.receive(connection, method, path)[0], status)
