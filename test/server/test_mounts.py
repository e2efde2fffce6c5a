"""Each job sees the sources of `mounts` as they are when it starts, however old its sandbox is."""

import socket

from serving import ServerTest, python, shell

READ_ALL = "cd /data && for name in $(find . -type f | sort) /etc/app/single; do echo $name $(cat $name); done"


class Mounts(ServerTest):
    def write(self, name, text):
        """As editors and deployments do it: with a new file in the old one's place."""
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.dir / "next").write_text(text)
        (self.dir / "next").replace(path)

    def point(self, target):
        (self.dir / "next").symlink_to(target)
        (self.dir / "next").replace(self.dir / "current")

    def start_with_mounts(self, **role):
        for name in ("one/replaced", "one/rewritten", "one/removed", "one/inner/deep", "single"):
            self.write(name, "old")
        self.point("one")
        sources = {"current": "/data", "single": "/etc/app/single"}
        self.start({"mounts": [{"source": str(self.dir / s), "path": p} for s, p in sources.items()], **role})

    def session(self, **terms):
        return f"/v1/sessions/{self.run_job(terms, '/v1/sessions')['id']}/run"

    def test_a_session_follows_the_host(self):
        self.start_with_mounts()
        run = self.session(keep_variables=True)
        self.output(python("held = open('/data/replaced')"), run)
        self.assertEqual(self.output(shell(f"{READ_ALL}; test ! -e added"), run).count(" old\n"), 5)
        for name in ("one/replaced", "one/added", "single"):
            self.write(name, "newer")
        (self.dir / "one/rewritten").write_text("newer")
        (self.dir / "one/removed").unlink()
        (self.dir / "one/inner").rename(self.dir / "away")
        self.write("one/inner/deep", "newer")
        names = ("./added", "./inner/deep", "./replaced", "./rewritten", "/etc/app/single")
        self.assertEqual(
            self.output(shell(f"{READ_ALL}; test ! -e removed"), run), "".join(f"{name} newer\n" for name in names)
        )
        self.assertEqual(self.output(python("print(held.read(), open('/data/replaced').read())"), run), "old newer\n")

        self.write("two/other", "second")
        self.point("two")
        self.assertEqual(self.output(shell(READ_ALL), run), "./other second\n/etc/app/single newer\n")
        count = shell("wc -l </proc/self/mountinfo")
        self.assertEqual(self.output(count, run), self.output(count, self.session()))

    def test_a_background_process_never_finds_a_mount_empty(self):
        self.start_with_mounts()
        run, count = self.session(), shell("wc -l </proc/self/mountinfo")
        self.output(shell("while test -e /data/rewritten; do :; done & echo $! >pid"), run)
        before = self.output(count, run)
        for _ in range(20):
            self.assertEqual(self.output(count, run), before)
        self.write("one/added", "newer")
        self.assertEqual(self.output(shell("kill $(cat pid) && cat /data/added"), run), "newer")

    def test_a_renewed_mount_is_as_closed_as_the_first(self):
        self.start_with_mounts()
        run = self.session()
        listener = socket.socket(socket.AF_UNIX)
        self.addCleanup(listener.close)
        listener.bind(str(self.dir / "one/socket"))
        listener.listen()
        for name in ("one", "one/socket", "one/replaced", "single"):
            (self.dir / name).chmod(0o777)
        attempts = (
            "import os, socket\n"
            "print(socket.socket(socket.AF_UNIX).connect_ex('/data/socket') != 0)\n"
            "for path in '/data/new', '/data/replaced', '/etc/app/single':\n"
            "    try: open(path, 'w')\n"
            "    except OSError as error: print(os.strerror(error.errno))"
        )
        self.assertEqual(self.output(python(attempts), run), "True\n" + "Read-only file system\n" * 3)

    def test_a_bad_source_fails_only_that_job(self):
        self.start_with_mounts()
        run = self.session()
        self.output(shell("echo kept >file"), run)
        for target, part in (("missing", "current"), ("state", "state directory"), ("single", "stay a directory")):
            self.point(target)
            status, result = self.call("POST", run, shell("true"))
            self.assertNotEqual(status, 200, result)
            self.assertIn(part, result["error"]["message"])
        self.point("one")
        self.assertEqual(self.output(shell("cat file /data/replaced"), run), "kept\nold")

    def test_a_pool_member_with_a_replaced_source_gets_no_job(self):
        self.start_with_mounts(pool={"size": 1})
        self.write("single", "newer")
        self.assertEqual(self.output(shell("cat /etc/app/single")), "newer")
        self.await_pools()
        self.write("one/replaced", "newer")
        result = self.run_job(shell("cat /data/replaced"))
        self.assertEqual((result["stdout"], result["warm"]), ("newer", True))


class MountsOnCrun(Mounts):
    backend = "crun"


class MountsOnGvisor(Mounts):
    backend = "runsc"


class MountsOnShim(Mounts):
    backend = "shim"
