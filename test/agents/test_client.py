"""The Python clients, without a server and with one."""

import asyncio
import io
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import runtier
from runtier._calls import Call
from runtier._http import Exchange
from support import ON_GVISOR, PATIENCE, TOKEN, Case, children_of, has_ended, is_running, unique_seconds, wait_until

WRITES_SEVEN = "open('n', 'w').write('7')"


def own_sockets():
    links = (os.readlink(entry) for entry in os.scandir("/proc/self/fd"))
    return {link for link in links if link.startswith("socket:")}


class WithoutServer(Case):
    @classmethod
    def connection(cls):
        return {}

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.settings = cls.connection()
        cls.client = cls.enterClassContext(runtier.Client(**cls.settings))

    def test_a_verdict_is_a_value(self):
        for options, expected in (
            ({"code": "raise SystemExit(3)"}, ("exited", 3)),
            ({"code": "kill -TERM $$", "language": "sh"}, ("signaled", 143)),
            ({"code": "kill -35 $$", "language": "sh"}, ("signaled", 163)),
            ({"argv": ["sleep", "600"], "timeout": 0.1 + 0.2}, ("timeout", 124)),
            ({"code": "b'x' * (1 << 28)", "memory": "64Mi"}, ("out_of_memory", 137)),
            ({"argv": ["absent"]}, ("exec_failed", 127)),
        ):
            result = self.client.run(**options)
            self.assertEqual((result.status, result.returncode, result.ok), (*expected, False))

    def test_a_page_is_fetched_from_a_port(self):
        serve = "import http.server as h, os\ns = h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler)\n"
        with self.client.session() as session:
            self.assertRaisesRegex(runtier.SandboxError, "nothing .* listens on port 8000", session.fetch, 8000)
            session.run(serve + "if not os.fork(): s.serve_forever()", files={"a b.json": "[1]"})
            page = session.fetch(8000, "/a b.json?x=1")
            self.assertEqual((page.status, page.json(), page.headers["content-type"]), (200, [1], "application/json"))
            self.assertEqual(session.fetch(8000, "/a b.json", method="HEAD").headers["content-length"], "3")
            unchanged = {"If-Modified-Since": page.headers["last-modified"]}
            self.assertEqual(session.fetch(8000, "/a b.json", headers=unchanged).status, 304)
            for headers in {"A": "b\r\nC: d"}, {"Authorization": "Basic x"}:
                self.assertRaises(runtier.InvalidError, session.fetch, 8000, headers=headers)
            same = runtier.AsyncSession(session._endpoint, session.description)
            self.assertEqual(asyncio.run(same.fetch(8000, "/absent")).status, 404)

    def test_the_role_decides(self):
        result = self.client.run(ON_GVISOR, role="coder")
        self.assertEqual((result.stdout, result.backend, result.ok), ("True\n", "runsc", True))
        self.assertEqual(self.client.describe("online")["network"], ["api.test:443"])

    def test_refusals_are_distinct(self):
        for options, kind, words in (
            ({"role": "coder", "tier": "container"}, runtier.DeniedError, "tier"),
            ({"role": "refused"}, runtier.DeniedError, "approv"),
            ({"memory": "lots"}, runtier.InvalidError, "memory"),
            ({"timout": 3}, runtier.InvalidError, "timout"),
            ({"collect": "*.csv"}, runtier.InvalidError, "collect"),
            ({"env": {"A": object()}}, runtier.InvalidError, "JSON"),
            ({"files": {"../a": ""}}, runtier.InvalidError, "files"),
            ({"files": {self.root: ""}}, runtier.InvalidError, "path.*is str"),
            ({"files": {"a": "\ud800"}}, runtier.InvalidError, "Unicode"),
            ({"filename": "../a.py"}, runtier.InvalidError, "filename"),
            ({"files": {"a": self.root / "absent"}}, runtier.InvalidError, "absent"),
            ({"role": "broken"}, runtier.SandboxError, "broken"),
        ):
            with self.subTest(options):
                self.assertRaisesRegex(kind, words, self.client.run, "", **options)
                with self.assertRaisesRegex(kind, words):
                    self.client.stream("", **options).result()

    def test_bytes_and_files(self):
        data, tools = b"\0" + random.Random(1).randbytes(300000), self.directory()
        (tools / "copy").write_text("#!/bin/sh\ntee out; cat text >&2; ln -s out link")
        (tools / "copy").chmod(0o755)
        result = self.client.run(
            argv=["bin/copy"], stdin=data, files={"bin": tools, "text": "é"}, collect=["out", "l*"]
        )
        self.assertEqual((result.stdout_data, result.stderr), (data, "é"))
        self.assertEqual((result.files, result.skipped_files), ({"out": data}, {"link": "symlink"}))

    def test_modes_times_and_links_travel(self):
        tree, then = self.directory(), 1_500_000_000_123_456_789
        (tree / "sealed").mkdir()
        (tree / "sealed/tool").write_text("a")
        (tree / "link").symlink_to("sealed/tool")
        for name, mode in ("sealed/tool", 0o750), ("sealed", 0o555):
            (tree / name).chmod(mode)
            os.utime(tree / name, ns=(0, then))
        look = "stat -c '%a %.9Y' t/sealed/tool given; readlink t/link dangling"
        seen = "750 1500000000.123456789\n600 2.500000000\nsealed/tool\nabsent\n"
        files = {"t": tree, "given": runtier.File("b", 0o600, 2.5), "dangling": runtier.Link("absent")}
        result = self.client.run(argv=["sh", "-c", f"{look}; stat -c '%a %Y' t/sealed"], files=files, collect=["**"])
        self.assertEqual(result.stdout, f"{seen}555 1500000000\n")
        self.assertEqual(result.entries["given"], runtier.File(b"b", 0o600, 2.5))
        self.assertEqual(self.client.run(look, language="sh", files=result.entries).stdout, seen)
        self.assertEqual(self.client.run(argv=["cat", "link"], files={".": tree}).stdout, "a")

        async def put():
            async with runtier.AsyncClient() as client, client.session() as session:
                await session.put_file("t/sealed/tool", tree / "link")
                await session.put_file(
                    "t/sealed/tool", runtier.File("edited", mtime=result.entries["t/sealed/tool"].mtime)
                )
                await session.put_file("given", files["given"])
                return await session.run(look, language="sh")

        self.assertEqual(asyncio.run(put()).stdout, seen.partition("sealed")[0])

    def test_a_secret_is_counted_in_output_and_withheld_in_a_file(self):
        result = self.client.run("echo $KEY | tee out", language="sh", role="trusted", collect=["out"])
        self.assertEqual((result.masked, result.entries, result.skipped_files), (1, {}, {"out": "secret"}))

    def test_streaming_and_cancelling(self):
        with self.client.stream(r"printf '\0a'; sleep 6000", language="sh") as job:
            self.assertEqual(next(iter(job)), runtier.Output("stdout", "\0a", b"\0a"))
            job.cancel()
            self.assertEqual((job.result().status, job.result().id), ("cancelled", job.id))
        seconds = unique_seconds()
        with self.client.stream(argv=["sleep", seconds]):
            wait_until(lambda: is_running(seconds))
        wait_until(lambda: not is_running(seconds))
        self.assertFalse(self.client.cancel("0" * 24))

    def test_processes(self):
        async def use_asynchronously():
            async with runtier.AsyncClient(**self.settings) as client, client.session() as session:
                process = await session.start(argv=["cat"])
                await process.write("a", close=True)
                pieces = [piece.text async for piece in process.output()]
                (listed,) = await session.processes()
                return pieces, (await listed.wait()).stdout

        self.assertEqual(asyncio.run(use_asynchronously()), (["a"], "a"))
        with self.client.session() as session:
            process = session.start("import time; print(input() * 1200000, flush=True); time.sleep(500)")
            process.write(b"x\n")
            wait_until(lambda: process.poll() is None and process.description["offset"] == 1200001)
            pieces = list(process.output(follow=False))
            self.assertEqual((pieces[0].dropped, pieces[-1].offset), (1200001 - (1 << 20), 1200001))
            self.assertEqual([piece.text for piece in process.output(1199999, follow=False)], ["x\n"])
            self.assertRaisesRegex(runtier.InvalidError, "signal", process.signal, "NONE")
            process.signal(15)
            self.assertEqual(process.wait().signal, "SIGTERM")
            other = session.start(argv=["sleep", "500"])
            other.kill()
            self.assertEqual(other.wait().status, "cancelled")
            self.assertEqual([each.id for each in session.processes()], [process.id, other.id])

    def test_sessions(self):
        with self.client.session("mine", role="small", keep_variables=True) as session:
            session.put_file("a b/%41?.bin", b"\0\xff" * 100000)
            session.run("data = open('a b/%41?.bin', 'rb').read()")
            again = self.client.session("mine", role="small", keep_variables=True)
            again.run("open('out', 'wb').write(data[:3])")
            self.assertEqual(session.get_file("out"), b"\0\xff\0")
            self.assertEqual([each.id for each in self.client.sessions()], [session.id])
            self.assertRaisesRegex(runtier.InvalidError, "No such file", session.get_file, "absent")
            self.assertRaisesRegex(runtier.InvalidError, "8Mi", session.put_file, "big", bytes(9 << 20))
            self.assertRaises(runtier.DeniedError, session.run, "", memory="32Mi")
            self.assertTrue(session.run("b'x' * (1 << 28)").state_lost)
            self.assertEqual(session.get_file("out"), b"\0\xff\0")
        self.assertRaises(runtier.SessionEndedError, session.run, "")
        self.assertEqual(self.client.sessions(), [])

    def test_a_session_is_paused_and_copied(self):
        with self.client.session("source", role="small", keep_variables=True) as source:
            self.assertEqual((source.created, source.state), (True, "running"))
            self.assertFalse(self.client.session("source", role="small", keep_variables=True).created)
            source.put_file("f", "1")
            source.pause()
            self.assertEqual((source.state, self.client.get_session("source").state), ("paused", "paused"))
            source.resume()
            self.assertEqual((source.state, source.created, source.run("").state_lost), ("running", True, True))
            snapshot = source.snapshot()
            source.put_file("f", "2")
            with source.fork(pids=20) as fork:
                self.assertEqual((fork.created, fork.run("open('f').read()").text), (True, "'2'"))
                self.assertEqual((fork.description["role"], fork.description["limits"]["pids"]), ("small", 20))
            source.set_labels({"a": "1"})
            with source.fork(labels={"b": "2"}) as fork:
                self.assertEqual((source.labels, fork.labels), ({"a": "1"}, {"a": "1", "b": "2"}))
            source.expire(0.1 + 0.2)
            wait_until(lambda: not self.client.sessions())
            for call in source.refresh, source.fork, lambda: self.client.get_session("source"):
                with self.assertRaises(runtier.SessionEndedError) as ended:
                    call()
                self.assertEqual(ended.exception.reason, "it reached the expiry that its caller set")
        self.assertEqual((self.client.snapshots(), snapshot.session), ([snapshot], source.id))
        with self.client.session(snapshot=snapshot) as copy:
            self.assertEqual((copy.get_file("f"), copy.description["role"]), (b"1", "small"))
        self.client.delete_snapshot(snapshot.id)
        self.assertRaisesRegex(runtier.InvalidError, "no snapshot", self.client.session, snapshot=snapshot)
        self.assertRaisesRegex(runtier.InvalidError, "no session", self.client.get_session, "never")

    def test_a_session_is_paused_and_copied_with_asyncio(self):
        async def main():
            async with runtier.AsyncClient("small", **self.settings) as client:
                async with client.session("source") as source:
                    await source.put_file("f", "1")
                    await source.pause()
                    self.assertEqual((source.created, (await client.get_session("source")).state), (True, "paused"))
                    snapshot = await source.snapshot()
                    await source.resume()
                    self.assertEqual(source.state, "running")
                    await source.put_file("f", "2")
                    async with source.fork("fork") as fork, client.session(snapshot=snapshot) as copy:
                        self.assertEqual((await fork.get_file("f"), await copy.get_file("f")), (b"2", b"1"))
                    latest = source.expires_at
                    await source.set_labels({"a": "1"})
                    self.assertEqual(source.labels, {"a": "1"})
                    await source.expire("1h")
                    self.assertLess(source.expires_at, latest)
                with self.assertRaises(runtier.SessionEndedError) as ended:
                    await source.refresh()
                self.assertEqual(ended.exception.reason, "its caller ended it")
                self.assertEqual(await client.snapshots(), [snapshot])
                await client.delete_snapshot(snapshot)
                self.assertEqual((await client.snapshots(), await client.sessions()), ([], []))

        asyncio.run(main())

    def test_a_sessions_files_and_trees(self):
        source, back = self.directory(), self.directory() / "back"
        (source / "d").mkdir()
        (source / "d/f").write_bytes(data := os.urandom(1500000))
        (source / "d/f").chmod(0o700)
        (source / "link").symlink_to("d/f")
        with self.client.session(role="small") as session:
            session.put_tree("t", source)
            self.assertEqual([entry.path for entry in session.list_dir("t", recursive=True)], ["d", "d/f", "link"])
            self.assertEqual((session.stat("t/link").link, session.stat("t/link", follow=True).mode), ("d/f", 0o700))
            self.assertEqual(next(changes := session.watch("t")).event, "ready")
            session.mkdir("t/new", 0o700)
            session.rename("t/new", "t/re named&")
            self.assertEqual(next(changes), runtier.Change("created", "new", True))
            changes.close()
            session.run("import os; os.mkfifo('t/fifo')")
            self.assertEqual(session.get_tree("t", back), {"fifo": "special"})
            self.assertEqual(((back / "link").read_bytes(), (back / "re named&").stat().st_mode), (data, 0o40700))
            self.assertEqual((back / "d/f").stat().st_mtime_ns, (source / "d/f").stat().st_mtime_ns)
            with self.assertRaises(runtier.InvalidError) as caught:
                session.get_tree("t/link", back)
            self.assertEqual(caught.exception.code, "not_directory")
            # This fails only after its reply has begun.
            session.run("import os; os.makedirs('deep/' + 'd/' * 130); open('deep/f', 'w')")
            self.assertRaisesRegex(runtier.InvalidError, "128 levels", session.get_tree, "deep", back)
            self.assertEqual(sum(entry.unreadable for entry in session.list_dir("deep", recursive=True)), 1)

        async def through_a_tar():
            async with runtier.AsyncClient(**self.settings) as client, client.session(role="small") as session:
                await session.put_tree("/tmp/a", source)
                await session.get_tree("/tmp/a", tar := io.BytesIO())
                await session.put_tree(".", io.BytesIO(tar.getvalue()))
                await session.remove("d", recursive=True)
                self.assertEqual([entry.path for entry in await session.list_dir()], ["link"])
                self.assertEqual([change.event async for change in session.watch(timeout=0)], ["ready"])

        asyncio.run(through_a_tar())

    def test_a_batch(self):
        jobs = ({"stdin": str(number)} for number in range(3))
        results = self.client.batch(jobs, code="print(int(input()) * int(open('n').read()))", setup=WRITES_SEVEN)
        self.assertEqual([(result.index, result.stdout) for result in results], [(0, "0\n"), (1, "7\n"), (2, "14\n")])
        mixed = self.client.batch(["raise SystemExit(3)", {"argv": ["sleep", "600"], "timeout": 0.1}], memory="64Mi")
        self.assertEqual([result.returncode for result in mixed], [3, 124])
        self.assertEqual([result.status for result in self.client.batch([""], role="broken")], ["error"])
        self.assertRaisesRegex(runtier.InvalidError, r"jobs\[1\].*memory", self.client.batch, ["", {"memory": "lots"}])
        self.assertRaisesRegex(runtier.InvalidError, "list of jobs", self.client.batch, "print(1)")
        with self.assertRaises(runtier.SetupError) as caught:
            list(self.client.batch([""], setup="raise SystemExit(5)"))
        self.assertEqual(caught.exception.result.exit_code, 5)
        seconds = unique_seconds()
        with self.client.batch([{"argv": ["sleep", seconds]}]):
            wait_until(lambda: is_running(seconds))
        wait_until(lambda: not is_running(seconds))

    def test_a_batch_with_asyncio(self):
        async def main():
            async with runtier.AsyncClient(**self.settings) as client:
                async with client.batch(["print(open('n').read())", "#" * (2 << 20)], setup=WRITES_SEVEN) as results:
                    self.assertEqual([result.stdout async for result in results], ["7\n", ""])
                with self.assertRaisesRegex(runtier.InvalidError, r"jobs\[0\]"):
                    await client.batch([{"argv": []}])

        asyncio.run(main())

    def test_threads_share_a_client(self):
        with ThreadPoolExecutor(4) as pool:
            outputs = pool.map(lambda word: self.client.run(argv=["printf", word]).stdout, "abcd")
        self.assertEqual("".join(outputs), "abcd")

    def test_asyncio(self):
        async def use(client):
            results = await asyncio.gather(*(client.run(argv=["printf", word]) for word in "abc"))
            self.assertEqual([result.stdout for result in results], list("abc"))
            with self.assertRaises(runtier.DeniedError):
                await client.run("", role="coder", tier="container")
            async with client.stream("echo a; sleep 6000", language="sh") as job:
                async for _ in job:
                    await job.cancel()
                self.assertEqual((await job.result()).status, "cancelled")
            async with client.session(role="small") as session:
                await session.put_file("a", bytes(1 << 20))
                with self.assertRaisesRegex(runtier.InvalidError, "8Mi"):
                    await session.put_file("big", bytes(9 << 20))
                seconds = unique_seconds()
                task = asyncio.create_task(session.run(argv=["sleep", seconds]))
                await asyncio.to_thread(wait_until, lambda: is_running(seconds))
                task.cancel()
                self.assertEqual(await session.get_file("a"), bytes(1 << 20))
                self.assertFalse(is_running(seconds))
            self.assertEqual(await client.sessions(), [])

        async def main():
            async with runtier.AsyncClient(**self.settings) as client:
                await use(client)

        asyncio.run(main())


class WithServer(WithoutServer):
    @classmethod
    def connection(cls):
        return {"socket": cls.start_server()[0]}

    def test_it_uses_the_pool(self):
        wait_until(lambda: self.client.run(argv=["true"], role="pooled").warm)


class Connections(Case):
    def test_tls_and_a_token(self):
        certificate, key = self.root / "certificate.pem", self.root / "key.pem"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        self.output_of(*command, "-keyout", key, "-out", certificate)
        _, port = self.start_server("--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)
        good = {"url": f"https://127.0.0.1:{port}", "token": TOKEN, "ca_file": certificate}
        self.assertEqual(runtier.Client(**good).run(argv=["cat"], stdin="a" * 100000).stdout, "a" * 100000)
        self.assertTrue(asyncio.run(runtier.AsyncClient(**good).run(argv=["true"])).ok)
        self.assertRaises(runtier.DeniedError, runtier.Client(**good | {"token": "wrong"}).run, "")
        self.assertRaisesRegex(runtier.SandboxError, "certificate", runtier.Client(**good | {"ca_file": None}).run, "")

    def test_calls_share_a_connection_until_the_server_changes(self):
        path, _ = self.start_server()
        before = own_sockets()
        with runtier.Client(socket=path) as client:
            client.run(argv=["true"])
            [kept] = own_sockets() - before
            list(client.batch([{"argv": ["true"]}]))
            client.stream(argv=["true"]).result()
            client.describe("planner")
            self.assertEqual(own_sockets() - before, {kept})
            self.restart_server(path)
            self.assertTrue(client.run(argv=["true"]).ok)
        self.assertEqual(own_sockets(), before)

        async def main():
            before = own_sockets()
            async with runtier.AsyncClient(socket=path) as client:
                await client.run(argv=["true"])
                [kept] = own_sockets() - before
                await client.describe("planner")
                self.assertEqual(own_sockets() - before, {kept})
                self.restart_server(path)
                self.assertTrue((await client.run(argv=["true"])).ok)

        asyncio.run(main())

    def restart_server(self, path):
        self.server.terminate()
        self.server.wait(PATIENCE)
        self.start_server(path=path)

    def test_mistakes(self):
        absent = self.root / "absent"
        for settings, kind, words in (
            ({"program": absent}, runtier.SandboxError, "cannot find the program.*RUNTIER_PROGRAM"),
            ({"program": "true"}, runtier.SandboxError, "did not start as runtier does"),
            ({"policy": absent}, runtier.InvalidError, "absent"),
            ({"socket": absent}, runtier.SandboxError, "absent.*runtier serve"),
            ({"socket": absent, "policy": absent}, runtier.InvalidError, "its own policy"),
            ({"socket": absent, "token": "a\r\nb"}, runtier.InvalidError, "line break"),
            ({"url": "127.0.0.1:1"}, runtier.InvalidError, "URL"),
            ({"sokcet": absent}, TypeError, "sokcet"),
        ):
            with self.subTest(settings):
                with self.assertRaisesRegex(kind, words):
                    runtier.Client(**settings).run("")
                with self.assertRaisesRegex(kind, words):
                    asyncio.run(runtier.AsyncClient(**settings).run(""))

    def test_a_killed_program_leaves_nothing_running(self):
        seconds = unique_seconds()
        code = f"import runtier; runtier.Client().session().run(argv=['sleep', '{seconds}'])"
        with subprocess.Popen([sys.executable, "-B", "-c", code]) as program:
            wait_until(lambda: is_running(seconds))
            [server] = children_of(program.pid)
            program.kill()
        wait_until(lambda: has_ended(server) and not is_running(seconds))

    def test_a_private_server_is_for_its_own_user(self):
        with subprocess.Popen(
            ["runtier", "serve", "--private"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            client = runtier.Client(socket=server.stdout.readline().decode().strip(), token=TOKEN)
            self.assertEqual(client.describe("planner")["tier"], "container")
            os.seteuid(65534)
            try:
                self.assertRaises(runtier.SandboxError, client.describe, "planner")
            finally:
                os.seteuid(0)
            server.stdin.close()
            self.assertEqual(server.wait(PATIENCE), 0)

    def test_a_reply_may_be_split_anywhere(self):
        chance, body = random.Random(2), b"\r\n0\r\n\r\n" * 9
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:20], body[20:], b""))
        for framing in b"Transfer-Encoding: chunked\r\n\r\n" + chunks, b"Content-Length: 63\r\n\r\n" + body:
            for _ in range(200):
                exchange = Exchange(Call("GET", "/"), "runtier", None)
                rest = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + framing
                while not exchange.ended:
                    size = chance.randint(1, 12)
                    exchange.feed(rest[:size])
                    rest = rest[size:]
                self.assertEqual(exchange.body(), body)
        self.assertRaises(runtier.SandboxError, Exchange(Call("GET", "/"), "runtier", None).feed, b"SSH-2.0\r\n")
