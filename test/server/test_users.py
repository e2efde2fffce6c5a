"""Sessions and pools of a role with `user: image` or `user: root`."""

import io
import shutil
import subprocess
import tarfile

from serving import RUNTIER, ServerTest, python, shell, until
from terminals import User, use_bash

ROOT = {"user": "root"}
# It changes all that root can change about itself, leaves its parent, and then holds a lock for as long as it lives.
RUNAWAY = """
import fcntl, os, resource, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        fcntl.flock(lock := open("/tmp/lock", "w"), fcntl.LOCK_EX)
        resource.setrlimit(resource.RLIMIT_RSS, (1, 1))
        os.setgroups([5]); os.setgid(7); os.setuid(7)
        print("ready", flush=True)
        time.sleep(500)
    os._exit(0)
time.sleep(500)
"""
# Newer releases of gVisor may let a fork beyond the limit through, and the init then kills that process.
FILL = """
import contextlib, os, time
made = 0
with contextlib.suppress(BlockingIOError):
    while made < 9:
        os.fork() or time.sleep(500)
        made += 1
while made > 6:
    made -= bool(os.wait())
print(made)
"""


class Users(ServerTest):
    def create(self, **settings):
        status, session = self.call("POST", "/v1/sessions", settings)
        self.assertEqual(status, 200, session)
        return f"/v1/sessions/{session['id']}"

    def add_image(self):
        root = self.dir / "root"
        for name in "bin", "etc", "srv", "root", "workspace/src":
            (root / name).mkdir(parents=True)
        shutil.copy("/bin/busybox", root / "bin/sh")
        for name in "root/.rc", "workspace/old", "workspace/src/a":
            (root / name).write_text("built\n")
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:999:998::/home/app:/bin/sh\n")
        command = [RUNTIER, "image", "import", "--state-dir", self.state, "box", root]
        subprocess.run(command, check=True, capture_output=True)


class RootSession(Users):
    def test_its_jobs_share_one_machine_and_each_can_be_ended(self):
        self.start(ROOT)
        session = self.create(limits={"pids": 8})
        run = f"{session}/run"
        background = "sleep 500 >/dev/null 2>&1 & echo $!"
        kept, doomed = (int(self.output(shell(background, user="nobody"), run)) for _ in range(2))
        gone = f"kill {doomed} && while test -e /proc/{doomed}; do sleep .01; done"
        self.output(shell(gone), run)

        stream = self.stream(python(RUNAWAY), run)
        self.assertEqual(stream.next()["text"].strip(), "ready")
        self.assertEqual(self.call("DELETE", f"/v1/runs/{stream.id}")[0], 200)
        self.assertEqual(stream.result()["status"], "cancelled")
        self.output(shell(f"flock -n /tmp/lock kill -0 {kept}"), run)

        # The limit is on all of the session's processes, whichever job and user they have.
        self.assertEqual(self.output(python(FILL), run), "6\n")

    def test_a_job_that_stops_or_kills_all_it_can_leaves_the_session_usable(self):
        self.start(ROOT)
        session = self.create()
        for signal in "STOP", "KILL":
            self.output(shell(f"sleep 500 >/dev/null 2>&1 & kill -{signal} -1"), f"{session}/run")
            self.assertEqual(self.output({"argv": ["id", "-u"]}, f"{session}/run"), "0\n")

    def test_it_is_idle_once_its_last_process_has_ended(self):
        self.start(ROOT, server={"sessions": {"idle_timeout": "1s"}})
        self.output(shell("sleep 0.2 >/dev/null 2>&1 &"), f"{self.create()}/run")
        until(lambda: not list(self.state.glob("runs/*")), "the end of its sandbox")

    def test_files_are_handled_as_root_but_never_the_inits(self):
        self.start(ROOT)
        session = self.create()
        self.output(
            shell("mkdir -m 700 /tmp/own; echo a >/tmp/own/a; ln -s /dev /tmp/own/dev", user="7"), f"{session}/run"
        )
        self.assertEqual(self.call("GET", f"{session}/files//tmp/own/a"), (200, b"a\n"))
        self.assertEqual(self.call("PUT", f"{session}/files//tmp/own/b", b"b")[0], 200)
        for path in "/dev/new", "/tmp/own/dev/new":
            self.assert_refused(self.call("PUT", f"{session}/files/{path}", b"b"), 403, "not_permitted")
        with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo("./dev/new"))
        reply = self.call("PUT", f"{session}/files//?op=tree", tar.getvalue())
        self.assert_refused(reply, 403, "not_permitted")
        given = shell(
            "stat -c %u /tmp/own/b given; test ! -e /dev/new", files=[{"path": "given", "text": ""}], user="7"
        )
        self.assertEqual(self.output(given, f"{session}/run"), "0\n7\n")

    def test_the_notebook_and_a_terminal(self):
        self.start(ROOT)
        session = self.create(keep_variables=True)
        self.output(python("import os; uid = os.getuid()"), f"{session}/run")
        self.assertEqual(
            self.run_job(python("while True: pass", limits={"timeout": "200ms"}), f"{session}/run")["status"], "timeout"
        )
        self.assertEqual(self.output(python("print(uid)", user="root"), f"{session}/run"), "0\n")
        self.assert_refused(
            self.call("POST", f"{session}/run", python("", user="nobody")), 400, "invalid_request", "user"
        )
        command = [RUNTIER, "run", "--session", session.split("/")[-1], "--user", "nobody", "-it", "--cwd", "/tmp"]
        use_bash(self, User(self, [*command, "--", "bash", "--norc"], env={"RUNTIER_SOCKET": self.socket}))

    def test_a_job_can_be_an_account_that_an_earlier_one_added(self):
        self.add_image()
        self.start({**ROOT, "image": "box", "writable_root": True})
        run = f"{self.create()}/run"
        self.assert_refused(self.call("POST", run, shell("", user="bob")), 400, "invalid_request", "have no bob")
        self.output(shell("echo bob:x:5:6::/srv:/bin/sh >>/etc/passwd; echo team:x:9:bob >>/etc/group"), run)
        who = shell("id -u; id -G; echo $HOME $USER >/dev/stdout", user="bob")
        self.assertEqual(self.output(who, run), "5\n6 9\n/srv bob\n")
        self.assertEqual([record["user"] for record in self.audit("decision")], ["bob", "root", "bob"])

    def test_changes_to_the_images_files_and_their_owners_outlast_a_pause(self):
        self.add_image()
        role = {**ROOT, "image": "box"}
        self.start(role, roles={"admin": {**role, "writable_root": True}, "memory": {**role, "workspace": "memory"}})
        change = "rm old; mv src moved; echo more | tee -a moved/a >>~/.rc; chown app:7 . moved/a"
        look = shell("ls; cat moved/a ~/.rc; stat -c %u:%g . moved moved/a")
        for name in "job", "admin", "memory":
            session = self.create(role=name)
            self.output(shell(change), f"{session}/run")
            if name != "memory":
                self.assertEqual(self.call("POST", f"{session}/pause")[0], 200)
            self.assertEqual(
                self.output(look, f"{session}/run"), "moved\nbuilt\nmore\nbuilt\nmore\n999:7\n0:0\n999:7\n"
            )

    def test_what_root_leaves_does_not_keep_its_session_from_resuming(self):
        self.add_image()
        self.start({**ROOT, "image": "box", "writable_root": True})
        session = self.create()
        damage = (
            "mv /.runtier /moved; ln -s /bin /.runtier; cd /etc; rm passwd group; mkfifo passwd; ln -s /dev/zero group"
        )
        self.output(shell(f"echo kept >/kept; {damage}"), f"{session}/run")
        self.assertEqual(self.call("POST", f"{session}/pause")[0], 200)
        self.assertEqual(self.output(shell("cat /kept; id -u"), f"{session}/run"), "kept\n0\n")


class RootSessionOnGvisor(RootSession):
    backend = "runsc"


class RootSessionOnShim(Users):
    backend = "shim"
    test_its_jobs_share_one_machine = RootSession.test_its_jobs_share_one_machine_and_each_can_be_ended


class LesserSession(Users):
    def test_its_user_is_the_greatest_that_its_jobs_and_files_get(self):
        self.add_image()
        self.start({**ROOT, "image": "box"})
        session = self.create(user="app")
        self.assertEqual(self.call("PUT", f"{session}/files/a", b"")[0], 200)
        self.assertEqual(self.output(shell("touch ~/a; stat -c %U a ~/a", user="999"), f"{session}/run"), "app\napp\n")
        self.assert_refused(self.call("POST", f"{session}/run", shell("", user="root")), 403, "user_denied")
        self.assertEqual(self.audit("session_start")[0]["user"], "app")

    def test_its_files_follow_it_to_another_user(self):
        self.add_image()
        lesser = {"image": "box", "writable_root": True}
        self.start({**lesser, **ROOT})
        session = self.create(user="root")
        self.output(shell("umask 77; mkdir new; echo a | tee new/a old ~/a >/etc/a"), f"{session}/run")
        use = shell("echo b | tee -a new/a old >>~/a; stat -c %U . new/a src/a ~/a /etc/a; cat old")
        fork = self.call("POST", f"{session}/fork", {"user": "app"})[1]
        self.assertEqual(fork["user"], "app")
        self.assertEqual(self.output(use, f"/v1/sessions/{fork['id']}/run"), "app\n" * 4 + "root\na\nb\n")
        self.assertEqual(self.call("POST", f"{session}/pause")[0], 200)
        self.reload(lesser)
        self.assertEqual(self.output(use, f"{session}/run"), "agent\n" * 5 + "a\nb\n")

    def test_a_reload_never_widens_it_and_may_narrow_it(self):
        self.start(roles={"admin": ROOT})
        plain, admin = self.create(), self.create(role="admin")
        self.reload(ROOT, roles={"admin": {}})
        self.assert_refused(self.call("POST", f"{plain}/run", shell("", user="root")), 403, "user_denied")
        self.assertEqual(self.call("POST", f"{plain}/pause")[0], 200)
        self.assertEqual(self.output(shell("id -u"), f"{plain}/run"), "1000\n")
        until(lambda: len(self.audit("session_pause")) == 2, "the end of the sandbox")
        self.assertEqual(self.output(shell("id -u"), f"{admin}/run"), "1000\n")


class Pool(Users):
    def test_a_member_serves_only_its_own_user(self):
        self.start({**ROOT, "pool": {"size": 1}})
        for asked, expected in ({}, ("0\n", True)), ({"user": "nobody"}, ("65534\n", False)):
            self.await_pools()
            result = self.run_job(python("import os; print(os.getuid())", **asked))
            self.assertEqual((result["stdout"], result["warm"]), expected)


class PoolOnGvisor(Pool):
    backend = "runsc"
