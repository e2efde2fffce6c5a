"""Reaching the ports of a session: HTTP, WebSocket and plain TCP."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import select
import socket
import ssl
import subprocess
import urllib.parse
from pathlib import Path

from serving import PATIENCE, RUNTIER, ServerTest, python, shell, until

SERVERS = python((Path(__file__).parent / "port_servers.py").read_text())
TOKEN = "open-sesame"
CALLERS = [
    {"name": "team", "token_sha256": hashlib.sha256(TOKEN.encode()).hexdigest(), "roles": ["job"]},
    {"name": "other", "uid": 1234, "roles": ["job"]},
]
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
WEBSOCKET = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: key\r\n"
DATA = os.urandom(3 << 20)


def read_until(peer, ending=None):
    data = b""
    while not (ending and data.endswith(ending)) and (piece := peer.recv(1 << 20)):
        data += piece
    return data


class PortTest(ServerTest):
    def open_session(self, role=None, flags=(), **policy):
        self.start(role, flags, callers=CALLERS, **policy)
        self.session = self.create("s")
        self.output(SERVERS, f"{self.session}/run", headers=AUTHORIZED)
        self.env = {"RUNTIER_SOCKET": self.socket, "RUNTIER_TOKEN": TOKEN}

    def create(self, name):
        return "/v1/sessions/" + self.run_job({"name": name}, "/v1/sessions", headers=AUTHORIZED)["id"]

    def connect(self):
        return self.raw_socket()

    def begin(self, path, method="GET", body=None, port=8000, headers=None):
        connection = http.client.HTTPConnection("runtier")
        connection.sock = self.connect()
        self.send(method, f"{self.session}/ports/{port}{path}", body, 0, AUTHORIZED | (headers or {}), connection)
        response = connection.getresponse()
        self.addCleanup(response.close)
        return response

    def fetch(self, *arguments, **options):
        response = self.begin(*arguments, **options)
        self.headers = response.headers
        return response.status, response.read()

    def seen(self, *arguments, **options):
        status, body = self.fetch(*arguments, **options)
        self.assertEqual(status, 200, body)
        return json.loads(body)

    def say(self, head, body="", **options):
        """Has the job answer with exactly these bytes."""
        text = head.replace("\n", "\r\n") + "\r\n\r\n" + body
        return self.fetch("/say?" + urllib.parse.quote(text), **options)

    def assert_fails(self, reply, http_status, code, part=""):
        self.assertNotIn("X-Runtier-Port", self.headers)
        self.assert_refused((reply[0], json.loads(reply[1])), http_status, code, part)

    def upgrade(self, path, headers, early=""):
        peer = self.connect()
        head = f"GET {self.session}/ports/{path} HTTP/1.1\r\nHost: runtier\r\nAuthorization: Bearer {TOKEN}\r\n"
        peer.sendall(f"{head}{headers}\r\n{early}".encode())
        return peer

    def tunnel(self, port):
        peer = self.upgrade(port, "Connection: Upgrade\r\nUpgrade: runtier-tcp\r\n")
        return peer, int(read_until(peer, (b"\r\n\r\n", b"}\n")).split()[1])

    def forward(self, ports):
        command = [RUNTIER, "session", "forward", "s", ports]
        process = self.enterContext(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=self.env)
        )
        self.addCleanup(process.kill)
        return process, process.stdout.readline().strip()

    def dial(self, address, first):
        host, _, port = address.partition(":")
        peer = self.enterContext(socket.socket(socket.AF_INET if port else socket.AF_UNIX))
        peer.settimeout(PATIENCE)
        peer.connect((host, int(port)) if port else address)
        peer.sendall(first)
        return peer

    def check_bodies_stream(self):
        for body in DATA, iter([DATA[:7], DATA[7:]]):
            self.assertEqual(self.seen("/", "PUT", body)["sha256"], hashlib.sha256(DATA).hexdigest())
        self.assertTrue(self.fetch("/zeros?3") == (200, bytes(3 << 20)))
        self.assertEqual(self.fetch("/refuse", "POST", DATA), (413, b"too much"))
        events = self.begin("/events")
        self.assertEqual(events.readline(), b"data: 1\n")
        self.fetch("/release")
        self.assertEqual(events.read(), b"\ndata: 2\n\n")

    def check_a_websocket(self):
        peer = self.upgrade("8000/websocket", WEBSOCKET)
        head = read_until(peer, b"hello")
        self.assertRegex(head, rb"(?s)^HTTP/1.1 101 .*Sec-WebSocket-Accept: key\r\n")
        self.assertNotIn(b"Set-Cookie", head)
        peer.sendall(b"ping")
        self.assertEqual(read_until(peer, b"PING"), b"PING")
        peer.sendall(b"bye")
        self.assertEqual(read_until(peer), b"end")

    def check_plain_tcp(self):
        process, address = self.forward("0:9000")
        echo = self.dial(address, b"e")
        returned = self.threads.submit(read_until, echo)
        echo.sendall(DATA)
        echo.shutdown(socket.SHUT_WR)
        self.assertTrue(returned.result() == DATA + b"end")

        listener = self.dial(address, b"h")
        self.assertEqual(listener.recv(1), b"")
        listener.sendall(DATA)
        listener.close()
        self.assertEqual(self.fetch("/heard")[1].decode(), hashlib.sha256(DATA).hexdigest())

        with self.assertRaises(ConnectionResetError):
            self.dial(address, b"r").recv(1)
        process.terminate()
        self.assertEqual((process.wait(PATIENCE), process.stderr.read()), (0, ""))


class OnRunc(PortTest):
    def test_http_websocket_and_tcp_reach_the_job_but_not_the_init(self):
        (self.dir / "token").write_text("route-secret")
        (self.dir / "token").chmod(0o600)
        outside = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port = outside.getsockname()[1]
        route = {"file": str(self.dir / "token"), "route": {"url": f"https://api.test:{port}", "env": "API"}}
        role = {"secrets": ["api"], "network": [f"api.test:{port}"]}
        self.open_session(role, secrets={"api": route}, hosts={"api.test": "127.0.0.1"})
        # Where there is no veth, this makes the init listen for that name.
        proxy = self.output(
            shell('getent hosts api.test >/dev/null && printf %s "$http_proxy"'),
            f"{self.session}/run",
            headers=AUTHORIZED,
        )
        self.assertEqual(self.seen("/a%2Fb/../c?d=%20&e", "PROPFIND")["line"], "PROPFIND /a%2Fb/../c?d=%20&e HTTP/1.1")
        self.assertEqual(self.seen("", port=8001)["headers"]["Host"], "localhost:8001")
        self.assert_fails(self.fetch("/", port=8002), 502, "port_closed", "nothing in the session listens on port 8002")
        self.assert_fails(self.fetch("/", port=61100), 403, "port_denied", "runtier's own")
        self.assertEqual(self.tunnel(61100)[1], 403)
        self.assertEqual([self.tunnel(own)[1] for own in (53, 443, port)], [502] * 3)
        self.assertEqual(self.tunnel(61080)[1], 403 if proxy else 502)
        self.assertEqual(select.select([outside], [], [], 0)[0], [])
        self.check_bodies_stream()
        self.check_a_websocket()
        self.check_plain_tcp()


class OnGvisor(OnRunc):
    backend = "runsc"


class SmallSession(PortTest):
    backend = "runsc"

    def test_stalled_connections_cannot_run_it_out_of_memory(self):
        self.open_session({"limits": {"memory": "128Mi"}})
        statuses = [self.tunnel(9001)[1] for _ in range(40)]
        self.assertEqual(set(statuses), {101, 429})
        self.assertLess(statuses.count(101) * 3, 128)
        self.assert_fails(self.fetch("/"), 429, "busy", "memory")


class OnShim(OnRunc):
    backend = "shim"


class OverTls(PortTest):
    def connect(self):
        peer = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        return self.enterContext(self.tls.wrap_socket(peer, server_hostname="127.0.0.1"))

    def test_the_same_through_a_url(self):
        certificate, key = self.dir / "certificate", self.dir / "key"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=runtier -addext"
        files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run([*make.split(), *files], check=True, capture_output=True)
        self.open_session(flags=["--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key])
        self.port, self.tls = int(self.events("tcp")[0]["port"]), ssl.create_default_context(cafile=certificate)
        self.env = {
            "RUNTIER_URL": f"https://127.0.0.1:{self.port}",
            "RUNTIER_TOKEN": TOKEN,
            "SSL_CERT_FILE": certificate,
        }
        self.check_bodies_stream()
        self.check_a_websocket()
        self.check_plain_tcp()


class Guards(PortTest):
    def test_neither_side_gets_what_is_the_apis(self):
        self.open_session()
        prefix = f"{self.session}/ports/8000"
        for uid, headers, status in (0, {}, 404), (1234, {}, 404), (0, {"Authorization": "Bearer x"}, 401):
            with self.send("GET", f"{prefix}/", uid=uid, headers=headers).getresponse() as response:
                self.assertEqual(response.status, status)
        for port in "0", "65536", "08000", "8000x", "", "4294975296":
            self.assert_fails(self.fetch("/", port=port), 400, "invalid_request", "a port is a number")
        for doubt in "Content-Length: 0\r\nContent-Length: 0\r\n", "A: b\rc\r\n", "Transfer-Encoding: gzip\r\n":
            self.assertRegex(self.upgrade("8000/", doubt).recv(100), b"^HTTP/1.1 400")

        private = {"Cookie": "a=b", "X-Api-Key": TOKEN, "X-Forwarded-User": "me", "Connection": "Hop", "Hop": "1"}
        expected = {"Host": "localhost:8000", "X-Forwarded-Prefix": prefix, "Connection": "close", "Mine": "1"}
        seen = self.seen("/", headers={**private, "Mine": "1"})["headers"]
        self.assertEqual(seen, {**expected, "Accept-Encoding": "identity"})

        hostile = "Set-Cookie WWW-Authenticate Service-Worker-Allowed Access-Control-Allow-Origin Clear-Site-Data"
        hostile += " Refresh Alt-Svc X-Accel-Redirect Cache-Control Content-Security-Policy X-Runtier-Port"
        head = "".join(f"\n{name.upper()}: hostile" for name in hostile.split())
        self.assertEqual(self.say(f"HTTP/1.0 401 No{head}\nETag: 7", "body"), (401, b"body"))
        self.assertNotIn("hostile", str(self.headers))
        self.assertEqual((self.headers["ETag"], self.headers["X-Runtier-Port"]), ("7", "8000"))
        self.assertRegex(self.headers["Content-Security-Policy"], "^sandbox allow-scripts allow-forms; ")
        for location, shown in ("/a?b", f"{prefix}/a?b"), ("https://example.invalid/", None), ("/../../..", None):
            self.say(f"HTTP/1.1 302 Found\nLocation: {location}")
            self.assertEqual(self.headers["Location"], shown)

        ok = "HTTP/1.1 200 OK\n"
        self.assertEqual(self.say(f"{ok}Content-Length: 5", method="HEAD"), (200, b""))
        self.assertEqual(self.headers["Content-Length"], "5")
        self.assertEqual(self.say("HTTP/1.1 103 Hint\n\nHTTP/1.1 304 Same"), (304, b""))
        self.assertEqual(self.say(f"{ok}Content-Length: 1", f"a{ok}"), (200, b"a"))
        for bad in "SSH-2.0-x", f"{ok}Content-Length: 1\nContent-Length: 2", "HTTP/1.1 101 X\nUpgrade: websocket":
            self.assert_fails(self.say(bad), 502, "port_failed")
        self.assert_fails(self.fetch("/say"), 502, "port_failed", "before it had answered")
        for cut in (f"{ok}Content-Length: 9", "half"), (f"{ok}Transfer-Encoding: chunked", "4\r\nhalf\r\n"):
            with self.assertRaises(http.client.IncompleteRead):
                self.say(*cut)
        self.assertTrue(self.fetch("/echo", "POST", DATA[: 1 << 19]) == (200, DATA[: 1 << 19]))
        self.assert_fails(self.fetch("/echo", "POST", bytes(32 << 20)), 502, "port_failed", "before it had read")

    def test_the_role_secrets_and_the_audit_log(self):
        (self.dir / "key").write_text("hunter2hunter2")
        (self.dir / "key").chmod(0o600)
        role = {"secrets": ["key"], "ports": [8000, 9000]}
        policy = {"secrets": {"key": {"file": str(self.dir / "key"), "env": "KEY"}}}
        self.open_session(role, **policy)
        explained = subprocess.run(
            [RUNTIER, "explain", "--json", "--policy", self.dir / "policy.json", "--", "true"], capture_output=True
        )
        self.assertEqual(json.loads(explained.stdout)["ports"], [8000, 9000])
        self.assert_fails(self.fetch("/", port=8001), 403, "port_denied", "roles.job.ports does not list 8001")
        self.assertEqual(self.fetch("/secret"), (200, b"key=**************."))
        seen = self.seen("/", headers={"Accept-Encoding": "gzip"})
        self.assertEqual((seen["line"], seen["headers"]["Accept-Encoding"]), ("GET / HTTP/1.0", "identity"))

        process, path = self.forward(f"{self.dir}/forwarded:9000")
        self.assertEqual(os.stat(path).st_mode & 0o777, 0o600)
        peer = self.dial(path, b"ehunter2hunter2 hunt")
        self.assertEqual(read_until(peer, b"hunt"), b"************** hunt")

        self.reload({**role, "ports": [8001]}, callers=CALLERS, **policy)
        self.assertEqual(read_until(peer), b"")
        self.assert_fails(self.fetch("/"), 403, "port_denied")
        self.seen("/", port=8001)
        for port in range(10000, 10040):
            self.fetch("/", port=port)
        self.assertEqual([record["port"] for record in self.audit("port_open")], [8000, 9000, 8001])
        self.assertNotIn("port_denied", self.log())

        self.call("DELETE", self.session, headers=AUTHORIZED)
        until(lambda: self.audit("session_end"), "the session's end")
        rows = [row for record in self.audit("port_use") for row in record["ports"]]
        total = lambda port, key: sum(row[key] for row in rows if row["port"] == port)  # noqa: E731
        self.assertEqual([total(8000, "connections"), total(8000, "refused"), total(9000, "bytes_in")], [2, 1, 20])
        self.assertEqual((sum(row["refused"] for row in rows), total(9000, "bytes_out")), (42, 19))
        self.assertLessEqual(len(self.audit("port_use")[0]["ports"]), 33)

        self.dial(path, b"")
        self.assertEqual((process.wait(PATIENCE), process.stderr.read()), (125, "runtier: the session has ended\n"))
        self.assertFalse(os.path.exists(path))
        for ports, part in ("1:0", "LOCAL:REMOTE"), ("0:80", "has ended"):
            self.assertIn(part, self.forward(ports)[0].stderr.read())

    def test_floods_and_stalls_meet_a_bound_and_hold_up_nothing_else(self):
        self.open_session()
        stalled = [self.begin("/zeros?100000") for _ in range(4)]
        attempts = [self.upgrade(9001, "Connection: Upgrade\r\nUpgrade: runtier-tcp\r\n") for _ in range(150)]
        unread = [peer for peer in attempts if peer.recv(1000).startswith(b"HTTP/1.1 101")]
        self.assertEqual(len(stalled) + len(unread), 100)
        self.assert_fails(self.fetch("/"), 429, "busy", "100 connections")
        first, self.session = self.session, self.create("second")
        self.output(SERVERS, f"{self.session}/run", headers=AUTHORIZED)
        self.assertEqual({self.tunnel(9001)[1] for _ in range(100)}, {101})
        self.session = self.create("third")
        self.assert_fails(self.fetch("/"), 429, "busy", "200 connections")
        self.session = first
        for peer in unread[:4]:
            peer.settimeout(0.1)
            with self.assertRaises(TimeoutError):
                peer.sendall(b"10000000\r\n" + bytes(64 << 20))

        self.assertEqual(self.call("PUT", f"{self.session}/files/f", b"x", headers=AUTHORIZED)[0], 200)
        self.assertEqual(self.output(shell("echo alone"), f"{self.session}/run", headers=AUTHORIZED), "alone\n")
        if "sanitized" not in RUNTIER:
            for pid in self.named("runtier-front"):
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                self.assertLess(int(peak), 64 << 10)
        for peer in unread:
            peer.close()
        until(lambda: self.fetch("/")[0] == 200, "room for a connection")
        self.dial(self.forward(f"{self.dir}/forwarded:9000")[1], b"c" + DATA).close()
        self.assertEqual(self.fetch("/heard")[1].decode(), hashlib.sha256(DATA).hexdigest())
        self.assertEqual(stalled[0].read(5 << 20), bytes(5 << 20))
        self.call("DELETE", self.session, headers=AUTHORIZED)
        with self.assertRaises(http.client.IncompleteRead), contextlib.closing(stalled[1]):
            stalled[1].read()
