"""Allowlists, with real clients. The same tests run on every backend, over a veth or through the init."""

import atexit
import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from lab import (
    ECHO,
    GREETING,
    PATIENCE,
    POSTGRES,
    PRIVATE,
    PROXY,
    RETRYING_TLS,
    RUNTIER,
    SERVER,
    SERVER_6,
    SINK,
    UNLISTED,
    UNLISTED_6,
    Case,
    lab,
    require,
)

# talk() sends each piece once the one before has had its answer, and gives the first line of each answer.
TALK = """
import socket, ssl
def talk(host, port, *pieces):
    heard = []
    try:
        with socket.create_connection((host, port)) as connection:
            for piece in pieces:
                connection.sendall(piece)
                answer = connection.recv(9999)
                while answer.startswith(b'HTTP/1.1 200') and not answer.endswith(b' \\n'):
                    answer += connection.recv(9999)
                heard.append(answer.splitlines()[0].decode('latin1') if answer else 'closed')
    except socket.gaierror:
        heard.append('unknown')
    except OSError:
        heard.append('refused')
    print(*heard, sep=', ')
def get(host, path='/'):
    return f'GET {path} HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n'.encode()
def hello(name):
    out = ssl.MemoryBIO()
    try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: return out.read()
"""
OK = "HTTP/1.1 200 OK"


@cache
def publish_packages() -> None:
    www = lab().root / "www"
    (www / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(www / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    script = """git init -q repo && cd repo && echo from git >file && git add file &&
        git -c user.name=test -c user.email=test@example.com commit -qm first && git update-server-info"""
    subprocess.run(["sh", "-c", script], cwd=www, check=True, env={"PATH": os.environ["PATH"]})


@cache
def start_postgres() -> None:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=Path("/usr/bin/initdb")).parent
    require(str(programs / "initdb"), "setpriv")
    data = lab().root / "postgres"
    data.mkdir(mode=0o700)
    os.chown(data, 65534, 65534)
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=QUIT"]
    subprocess.run(
        [*user, programs / "initdb", "-N", "--no-locale", "-U", "test", data], check=True, capture_output=True
    )
    (data / "pg_hba.conf").write_text("host all all 0.0.0.0/0 trust\n")
    for source, name in (lab().certificate, "server.crt"), (lab().key, "server.key"):
        os.chown(shutil.copy(source, data / name), 65534, 65534)
    with lab().outside():
        command = [*user, str(programs / "postgres"), "-D", str(data), "-l", "-h", SERVER, "-k", "", "-F"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    atexit.register(server.send_signal, signal.SIGQUIT)
    assert server.stderr
    assert any("ready to accept connections" in line for line in server.stderr)


def brokers_of(supervisor: int) -> list[int]:
    table = subprocess.run(["ps", "-eo", "pid=,ppid=,comm="], capture_output=True, text=True, check=True).stdout
    rows = [(int(pid), int(parent), name) for pid, parent, name in (line.split(None, 2) for line in table.splitlines())]
    keepers = {pid for pid, parent, _ in rows if parent == supervisor}
    return [pid for pid, parent, name in rows if parent in keepers and name == "runtier-egress"]


def status_of(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


class OnRunc(Case):
    def test_ordinary_clients_work_unchanged(self) -> None:
        require("curl", "git", "node", "psql")
        publish_packages()
        start_postgres()
        self.allow("api.test:443", "*.wild.test:80", "six.test:443", f"api.test:{POSTGRES}")
        result = self.expect(
            "bash",
            """set -e; export SSL_CERT_FILE=$PWD/ca.pem NODE_EXTRA_CA_CERTS=ca.pem GIT_SSL_CAINFO=$PWD/ca.pem
            env | grep -i proxy || true
            curl -sS https://api.test/curl http://A.wild.test./curl https://six.test/curl
            python3 -c "import urllib.request as r; print(r.urlopen('https://api.test/py').read().decode(), end='')"
            node -e "require('https').get('https://api.test/node', reply => reply.pipe(process.stdout))"
            git clone -q https://api.test/www/repo/.git && cat repo/file
            python3 -m pip -q --disable-pip-version-check install --cert ca.pem -t . -i https://api.test/www/simple tiny
            python3 -m tiny
            psql 'host=api.test user=test dbname=postgres sslmode=verify-full sslrootcert=ca.pem' -Atc 'select 42'
            psql 'host=api.test user=test dbname=postgres sslmode=disable' -Atc 'select 43'""",
            *("GET api.test/curl 0 ", "GET A.wild.test./curl 0 ", "GET six.test/curl 0 ", "GET api.test/py 0 "),
            *("GET api.test/node 0 ", "from git", "from pip", "42", "43"),
        )
        self.expect_listed(result, "allowed", "api.test 443", "a.wild.test 80", "six.test 443", f"api.test {POSTGRES}")
        self.expect_listed(result, "denied")

    def test_any_protocol_passes_whole_and_in_both_directions(self) -> None:
        self.allow(*(f"api.test:{port}" for port in (ECHO, GREETING, SINK, 80, RETRYING_TLS)))
        self.expect(
            "python",
            f"""{TALK}
import http.client, os, random, threading
talk('api.test', {ECHO}, b'no line end', b'second')
talk('api.test', {GREETING}, b'')
talk('api.test', 80, b'GET / HTTP/1.1\\r\\nHost: api.test\\r\\nUpgrade: websocket\\r\\n\\r\\n', b'frame')
data = random.Random(1).randbytes(3_000_000)
echo = socket.create_connection(('api.test', {ECHO}))
threading.Thread(target=lambda: (echo.sendall(data), echo.shutdown(socket.SHUT_WR))).start()
print(echo.makefile('rb').read() == data)
secure = ssl.create_default_context(cafile='ca.pem')
retrying = http.client.HTTPSConnection('api.test:{RETRYING_TLS}', context=secure)
for web in http.client.HTTPConnection('api.test'), retrying:
    for body in data, iter([data, get('other.test')]):
        web.request('POST', '/', body)
        print(web.getresponse().read().split()[2].decode())
socket.create_connection(('api.test', {SINK})).sendall(b'last words')
os._exit(0)""",
            *("no line end, second", "220 hello", "HTTP/1.1 101 Switching Protocols, frame", "True"),
            *("3000000", "3000036") * 2,
        )
        deadline = time.monotonic() + 60
        while not self.lab.sunk and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual(self.lab.sunk, [hashlib.sha256(b"last words").hexdigest()])

    def test_what_is_not_listed_is_refused_and_never_looked_up(self) -> None:
        self.allow("api.test:80", "*.wild.test:80")
        result = self.expect(
            "python",
            f"""{TALK}
for name in 'other.test', 'wild.test', 'xapi.test', 'data.api.test': talk(name, 80, get(name))
talk('api.test', 443, b'x')
talk('api.test', 80, get('api.test'))
talk('absent.wild.test', 80, get('absent.wild.test'))
for host in socket.gethostbyname('api.test'), '{SERVER}':
    try: socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', (host, {ECHO}))
    except OSError: pass""",
            *["unknown"] * 4,
            *("refused", OK, "refused"),
        )
        denied = [f"{name}.test None not_listed" for name in ("other", "wild", "xapi", "data.api")]
        self.expect_listed(result, "denied", *denied, "api.test 443 not_listed")
        self.expect_listed(result, "allowed", "api.test 80", "absent.wild.test 80 unresolved")
        self.assertEqual({question.split()[0] for question in self.lab.questions}, {"api.test", "absent.wild.test"})
        self.assertRaises(BlockingIOError, self.lab.datagrams.recv, 9)
        record = json.loads((self.state / "audit.jsonl").read_text().splitlines()[-1])
        self.assertEqual((record["id"], record["network"]), (result["id"], result["network"]))

    def test_a_name_leads_only_to_public_addresses_and_is_resolved_once(self) -> None:
        self.allow("*.wild.test:80", "pinned.test:80", "0.0.0.0/0:80", hosts={"pinned.test": PRIVATE})
        names = [f"{name}.wild.test" for name in ("private", "loopback", "own", "own6", "mapped")]
        result = self.expect(
            "python",
            f"{TALK}\nfor name in {names} + ['pinned.test'] + ['fickle.wild.test'] * 3: talk(name, 80, get(name))",
            *["refused"] * len(names),
            *[OK] * 4,
        )
        self.expect_listed(result, "denied", *(f"{name} 80 forbidden_address" for name in names))
        self.assertEqual(self.lab.questions.count("fickle.wild.test 1"), 1)
        self.assertNotIn("pinned.test 1", self.lab.questions)
        self.assertEqual((self.lab.host_connections, len(self.lab.requests)), (0, 4))

    def test_a_connection_keeps_to_its_name(self) -> None:
        self.allow("api.test:80", "api.test:443", f"api.test:{RETRYING_TLS}")
        result = self.expect(
            "python",
            f"""{TALK}
talk('api.test', 80, get('other.test'))
talk('api.test', 80, get('API.test:80'), get('second.test'))
talk('api.test', 80, get('api.test', 'http://absolute.test/'))
talk('api.test', 80, b'GET /\\r\\nHost: other.test\\r\\n\\r\\n')
talk('api.test', 80, b'\\r\\n get  /\\tHTTP/1.1\\nHost: other.test\\n\\n')
talk('api.test', 443, hello('tls.test'))
split = hello('split.test')[5:]
talk('api.test', 443, b''.join(b'\\x16\\x03\\x00\\x00\\x01' + bytes([byte]) for byte in split))
retried = socket.create_connection(('api.test', {RETRYING_TLS}))
retried.sendall(hello('api.test'))
print(retried.recv(9999)[11:15].hex())
retried.sendall(b'\\x14\\x03\\x03\\x00\\x01\\x01' + hello('retried.test'))
try: print(retried.recv(9999))
except OSError: print('refused')""",
            *("refused", f"{OK}, refused", *["refused"] * 5, "cf21ad74", "refused"),
        )
        others = "other.test 80", "second.test 80", "absolute.test 80", "tls.test 443", "split.test 443"
        denied = [f"{other} other_name" for other in (*others, f"retried.test {RETRYING_TLS}")]
        self.expect_listed(result, "denied", *denied, "api.test 80 malformed")
        self.assertEqual([request[2] for request in self.lab.requests], ["API.test:80"])

    def test_address_ranges(self) -> None:
        self.allow("10.9.0.0/24:80", f"[{SERVER_6}]:80", f"{SERVER}:{ECHO}", "private.wild.test:80")
        has_veth = self.has_veth()
        warnings = self.runtier("explain", "--", "true")["warnings"]
        self.assertEqual(any("proxy variables" in warning for warning in warnings), not has_veth)
        hosts = PRIVATE, f"[{SERVER_6}]", "private.wild.test", UNLISTED, f"[{UNLISTED_6}]", f"{PRIVATE}:443"
        result = self.expect(
            "bash",
            f"""set -f; for host in {" ".join(hosts)}; do curl -gsf http://$host/ || echo refused; done
            curl -sf --proxytunnel http://{PRIVATE}/tunnel""",
            *(f"GET {host}/ 0 " for host in hosts[:3]),
            *["refused"] * 3,
            f"GET {PRIVATE}/tunnel 0 ",
        )
        self.expect_listed(result, "allowed", f"{PRIVATE} 80", f"{SERVER_6} 80", "private.wild.test 80")
        denied = f"{UNLISTED} 80", f"{UNLISTED_6} 80", f"{PRIVATE} 443"
        self.expect_listed(result, "denied", *(f"{entry} not_listed" for entry in denied))
        self.expect("python", f"{TALK}\ntalk('{SERVER}', {ECHO}, b'plain')", "plain" if has_veth else "refused")

    def test_without_its_broker_a_job_has_no_network(self) -> None:
        self.allow(f"api.test:{ECHO}")
        code = f"""
import socket, sys
address = socket.gethostbyname('api.test'), {ECHO}
def works(connect):
    try:
        connection = connect()
        connection.sendall(b'x')
        return connection.recv(1) == b'x'
    except OSError: return False
kept = socket.create_connection(address)
print(works(lambda: kept))
input()
kept.settimeout(2)
print(works(lambda: kept), works(lambda: socket.create_connection(address, 2)))"""
        command = self.command("run", "--lang", "python", "-c", code)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as job:
            assert job.stdout
            self.assertEqual(job.stdout.readline(), "True\n")
            [broker] = brokers_of(job.pid)
            status = status_of(broker)
            self.assertGreater(min(int(number) for number in f"{status['Uid']} {status['Gid']}".split()), 1 << 30)
            self.assertEqual((int(status["CapPrm"], 16), status["NoNewPrivs"], status["Groups"]), (0, "1", ""))
            # The tests may run under a filter themselves.
            self.assertEqual(int(status["Seccomp_filters"]), int(status_of(os.getpid())["Seccomp_filters"]) + 1)
            os.kill(broker, signal.SIGKILL)
            while Path(f"/proc/{broker}").exists():
                time.sleep(0.01)
            out, err = job.communicate("\n", timeout=PATIENCE)
        self.assertEqual(out, "False False\n", err)
        self.assertIn("the broker ended", err)
        record = json.loads((self.state / "audit.jsonl").read_text().splitlines()[-1])
        self.expect_listed(record, "allowed", f"api.test {ECHO}")
        self.assertTrue(record["network"]["broker_lost"])


class OnCrun(OnRunc):
    backend = "crun"


class OnRunsc(OnRunc):
    backend = "runsc"

    def test_it_takes_a_veth_in_the_emulated_host(self) -> None:
        self.allow("api.test:80")
        has_veth = self.has_veth()
        self.assertTrue(has_veth or not os.environ.get("RUNTIER_TEST_VM"))
        self.expect("sh", "grep -c eth0 /proc/net/dev || true", "1" if has_veth else "0")


class OnShim(OnRunc):
    backend = "shim"


class Broker(Case):
    def test_a_request_can_narrow_the_list(self) -> None:
        self.allow("api.test:80", "*.wild.test:80")
        code = f"{TALK}\nfor name in 'api.test', 'a.wild.test': talk(name, 80, get(name))"
        self.expect("python", code, "unknown", OK, flags=("--network", "a.wild.test:80"))
        self.expect("python", code, "unknown", "unknown", flags=("--network", "none"))

    def test_names_resolve_in_an_image_that_names_its_own_server(self) -> None:
        require("busybox")
        root = self.lab.root / "image"
        for directory in "bin", "etc":
            (root / directory).mkdir(parents=True)
        shutil.copy("/bin/busybox", root / "bin")
        (root / "etc/resolv.conf").write_text(f"nameserver {UNLISTED}\n")
        self.allow("api.test:80", role={"image": "small"})
        self.runtier("image", "import", "small", str(root))
        result = self.runtier("run", "--", "/bin/busybox", "wget", "-qO-", "http://api.test/")
        self.assertEqual(result["stdout"], "GET api.test/ 0 \n", result)

    def test_each_job_of_a_session_has_its_own_lists(self) -> None:
        (self.lab.root / "token").write_text("Tok3n-Value")
        secrets = {"key": {"file": "token", "env": "KEY"}}
        self.allow("api.test:80", "*.wild.test:80", role={"secrets": ["key"]}, secrets=secrets)
        address = str(self.lab.root / "socket")

        def ask(*arguments: str) -> Any:
            command = [RUNTIER, arguments[0], "--json", "--socket", address, *arguments[1:]]
            return json.loads(subprocess.run(command, input=b"", capture_output=True, check=False).stdout)

        with subprocess.Popen(self.command("serve", "--socket", address), stderr=subprocess.DEVNULL) as server:
            try:
                while "id" not in (session := ask("session", "create")):
                    self.assertIsNone(server.poll(), session)
                    time.sleep(0.05)
                for good, bad in ("api.test", "first.test"), ("a.wild.test", "second.test"):
                    code = f"{TALK}\nfor name in {good, bad}: talk(name, 80, get(name))\n"
                    code += "import os; print(os.environ['KEY'])"
                    result = ask("run", "--session", session["id"], "--lang", "python", "-c", code)
                    self.assertEqual(result["stdout"], f"{OK}\nunknown\n***********\n", result)
                    self.expect_listed(result, "allowed", f"{good} 80")
                    self.expect_listed(result, "denied", f"{bad} None not_listed")
            finally:
                server.terminate()

    def test_a_denial_is_explained_on_stderr(self) -> None:
        self.allow("api.test:80")
        command = self.command("run", "--", "curl", "-s", f"http://api.test:{ECHO}/")
        said = subprocess.run(command, input="", capture_output=True, text=True, check=False).stderr
        self.assertIn(f"denied api.test:{ECHO} (not_listed): to allow it", said)

    def test_connections_and_lists_are_capped(self) -> None:
        self.allow(f"api.test:{ECHO}", egress={"max_connections": 3})
        result = self.expect(
            "python",
            f"""{TALK}
kept = [socket.create_connection(('api.test', {ECHO})) for _ in range(3)]
talk('api.test', {ECHO}, b'x')
for connection in kept: connection.sendall(b'x'); print(connection.recv(1).decode())
for number in range(100):
    try: socket.gethostbyname(f'{{number}}.other.test')
    except OSError: pass""",
            *("refused", "x", "x", "x"),
        )
        self.assertEqual(result["network"]["denied"][0], {"host": "api.test", "port": ECHO, "reason": "too_many"})
        self.assertEqual(len(result["network"]["denied"]), 64)
        # On a stalled machine the job's resolver asks twice, and each attempt counts.
        self.assertIn(result["network"]["denied_omitted"], range(37, 47))

    def test_sandboxes_cannot_reach_each_other_and_the_host_is_unchanged(self) -> None:
        def host_network() -> bytes:
            script = "ip -o link | cut -d: -f2; ip -4 route show table all; cat /proc/sys/net/ipv4/ip_*"
            return subprocess.run(["sh", "-c", script], capture_output=True, env={"PATH": "/usr/bin"}).stdout

        self.allow("198.18.0.0/15:80", "0.0.0.0/0:80")
        before = host_network()
        listen = "import socket; s = socket.create_server(('', 80)); print(); input(); s.setblocking(False); s.accept()"
        pipe = subprocess.PIPE
        command = self.command("run", "--lang", "python", "-c", listen)
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as first:
            assert first.stdout
            first.stdout.readline()
            self.assertEqual(host_network(), before)
            code = f"{TALK}\nfor host in '198.19.255.2', '198.19.255.1': talk(host, 80, b'x')"
            self.expect("python", code, "refused", "refused")
            self.assertIn("BlockingIOError", first.communicate("\n", timeout=PATIENCE)[1])
        self.assertIn(b" in@", before)

    def test_an_upstream_proxy(self) -> None:
        (self.lab.root / "login").write_text("user:word\n")
        egress = {
            "proxy": f"http://{PRIVATE}:{PROXY}",
            "proxy_credentials": {"file": "login"},
            "direct": ["api.test:80"],
        }
        self.allow("far.test:80", "far.test:443", "api.test:80", "*.wild.test:80", egress=egress)
        result = self.expect(
            "python",
            f"""{TALK}
import subprocess
subprocess.run(['curl', '-sS', '--cacert', 'ca.pem', 'https://far.test/'])
talk('far.test', 80, get('far.test'), get('other.test'))
for name in 'api.test', 'a.wild.test', 'private.wild.test': talk(name, 80, get(name))""",
            *("GET far.test/ 0 ", f"{OK}, refused", OK, "refused", "refused"),
        )
        self.assertEqual(
            [head.split()[1] for head in self.lab.proxied], [b"far.test:443", b"far.test:80", b"a.wild.test:80"]
        )
        self.assertIn(b"Proxy-Authorization: Basic dXNlcjp3b3Jk\r\n", self.lab.proxied[0])
        self.expect_listed(result, "denied", "other.test 80 other_name", "private.wild.test 80 forbidden_address")
        self.assertIn({"host": "a.wild.test", "port": 80, "error": "proxy_refused"}, result["network"]["allowed"])

    def test_a_secret_in_a_name_stays_out_of_the_lists(self) -> None:
        (self.lab.root / "token").write_text("Tok3n-Value")
        self.allow("api.test:80", role={"secrets": ["key"]}, secrets={"key": {"file": "token", "env": "KEY"}})
        result = self.run_code("sh", "getent hosts $KEY.other.test || true")
        self.expect_listed(result, "denied", "***********.other.test None not_listed")
        self.assertNotIn("tok3n", (self.state / "audit.jsonl").read_text().lower())
