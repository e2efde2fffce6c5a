"""An init that breaks the protocol ends its own sandbox, and nothing else: alone, and in a session."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

from serving import CLASSES, ServerTest, shell, until

HERE = Path(__file__).parent
TRUTH = "finish(); begin_file(b'out/a', 2); send('FILE_DATA', b'ok'); send('FILE_END'); close()"
ABOUT_A_JOB = [
    "wait('START'); send('DATA', length=1 << 31)",
    "wait('START'); send('PONG', on=0)",
    "wait('START'); send('ACK', struct.pack('<I', 1 << 20))",
    "wait('START'); send('DATA', b'for nobody', on=99)",
    "wait('START'); send('OPEN_PROCESS', on=2)",
    "wait('START'); send('OPEN_EGRESS', bytes(8), on=2)",
    "wait('START'); begin_file(b'out/early', 0)",
    "wait('START'); exit_with(4096)",
    "wait('START'); close()",
    "finish(); send('RICH_OUTPUT', b'among the files')",
    "finish(); begin_file(b'out/../../escaped', 0); send('FILE_END')",
    "finish(); begin_file(b'unasked', 0); send('FILE_END')",
    "finish(); send('SKIPPED', struct.pack('<II', 0, 9) + b'short')",
    "finish(); begin_file(b'out/huge', 1 << 60)",
    "finish(); begin_file(b'out/short', 1); send('FILE_DATA', b'too much')",
    "finish(); begin_file(b'out/cut', 9); send('FILE_DATA', b'half'); close()",
]
ABOUT_A_GET = [
    "wait('FILE_REQUEST'); entry(b'other'); send('FILE_END'); close()",
    "wait('FILE_REQUEST'); entry(b'', 1 << 60)",
    "wait('FILE_REQUEST'); entry(b''); send('FILE_END'); entry(b''); send('FILE_END'); close()",
    "wait('FILE_REQUEST'); entry(b'', 9); send('FILE_DATA', b'half'); close()",
    "wait('FILE_REQUEST'); send('FILE_DATA', b'unannounced')",
    "wait('FILE_REQUEST'); exit_with(0)",
]
ABOUT_A_LIST = [f"wait('FILE_REQUEST'); entry({path}); close()" for path in (b"../escaped", b"/escaped")]
ABOUT_A_PUT = ["wait('FILE_BEGIN'); send('DATA', b'x')", "wait('END'); begin_file(b'a', 0)"]
ABOUT_A_PORT = [
    "wait('OPEN_PORT'); send('DATA', b'unconnected')",
    "wait('OPEN_PORT'); close()",
    "wait('OPEN_PORT'); send('CONNECTED'); send('CONNECTED')",
]


class LyingInit(ServerTest):
    def setUp(self):
        super().setUp()
        shutil.copy(HERE.parents[1] / "runtime/wire/frame.h", self.dir)
        runtime = Path(shutil.copy(HERE / "lying_init.py", self.dir))
        runtime.chmod(0o755)
        self.enterContext(patch.dict(CLASSES, runc={"backend": "runc", "path": str(runtime)}))

    def run_alone(self, lie, *flags):
        (self.dir / "lie").write_text(lie)
        self.write_policy()
        files = ["--policy", self.dir / "policy.json", "--state-dir", self.state]
        self.socket, socket = "", self.socket
        done = self.cli("run", *files, "--json", "--collect", "out/**", *flags, "--", "true")
        self.socket = socket
        until(lambda: not list(self.state.glob("runs/*")), "the end of the sandbox")
        return json.loads(done.stdout)

    def open_session(self, lie):
        (self.dir / "lie").write_text(lie)
        return "/v1/sessions/" + self.run_job({}, "/v1/sessions")["id"]

    def assert_has_ended(self, session):
        self.assert_refused(self.call("POST", f"{session}/run", shell("true")), 410, "session_ended")

    def test_a_single_job(self):
        self.assertEqual(self.run_alone(TRUTH)["files"][0]["text"], "ok")
        for lie in ABOUT_A_JOB:
            with self.subTest(lie):
                result = self.run_alone(lie, "--into", "into")
                self.assertEqual((result["status"], result["error"]["code"]), ("error", "sandbox_failed"))
                self.assertIn("protocol", result["error"]["message"])
                self.assertEqual([path for path in (self.dir / "into").rglob("*") if path.is_file()], [])
                self.assertFalse((self.dir / "escaped").exists())
        self.assertEqual(self.run_alone("wait('START')", "--timeout", "100ms")["status"], "timeout")

    def test_a_session(self):
        self.start({"workspace": "memory"})
        request = shell("true", collect=["out/**"])
        honest = self.open_session(f"while True: {TRUTH}")
        for lie in ABOUT_A_JOB:
            with self.subTest(lie):
                session = self.open_session(lie)
                self.assert_refused(self.call("POST", f"{session}/run", request), 500, "sandbox_failed", "protocol")
                self.assert_has_ended(session)
        for method, body, lies in ("GET", None, ABOUT_A_GET), ("PUT", b"data", ABOUT_A_PUT):
            for lie in lies:
                with self.subTest(lie):
                    session = self.open_session(lie)
                    self.assert_refused(self.call(method, f"{session}/files/a", body), 410, "session_ended")
                    self.assert_has_ended(session)
        for lie in ABOUT_A_PORT:
            with self.subTest(lie):
                session = self.open_session(lie)
                self.assert_refused(self.call("GET", f"{session}/ports/80"), 410, "session_ended")
                self.assert_has_ended(session)
        for lie in ABOUT_A_LIST:
            with self.subTest(lie):
                path = self.open_session(lie) + "/files/a"
                self.assert_refused(
                    self.receive(self.send("GET", path + "?op=list"), "GET", path), 410, "session_ended"
                )
        self.assertEqual(self.run_job(request, f"{honest}/run")["files"][0]["text"], "ok")

    def test_an_idle_session(self):
        self.start({"workspace": "memory"})
        session = self.open_session("wait('START'); exit_with(0); time.sleep(0.1); send('DATA', b'after its exit')")
        self.call("POST", f"{session}/run", shell("true"))
        until(lambda: self.audit("session_end"), "the end of the session")
        self.assert_has_ended(session)
