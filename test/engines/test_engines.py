"""runtier-oci under real containerd, Podman and dockerd, each configured by `runtier engine-config`."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import unittest
import uuid
from functools import cache
from pathlib import Path

from support import (
    GVISOR_KERNEL_TEST,
    IMAGE,
    PATIENCE_SECONDS,
    WORK,
    decisions,
    engine_config,
    image_archive,
    leftovers,
    put,
    rootfs,
    run,
    start_daemon,
    succeeds,
    wait_for,
)

POLICY = """
runtime_classes:
  runc: {backend: runc}
  gvisor: {backend: runsc}
  shim: {backend: shim, path: containerd-shim-runc-v2}
tiers:
  - {name: container, runtime_classes: [runc]}
  - {name: shimmed, runtime_classes: [shim]}
  - {name: hardened, runtime_classes: [gvisor]}
roles:
  planner: {tier: container}
  shimmed: {tier: shimmed}
  coder: {tier: hardened}
default_role: coder
"""
BACKENDS = {"planner": "runc", "shimmed": "shim", "coder": "runsc"}
UNTIL_TERM = "trap 'exit 9' TERM; touch /tmp/ready; sleep 3600 & wait"


def setUpModule() -> None:
    put("/etc/runtier/policy.yaml", POLICY)


@cache
def start_containerd() -> None:
    put(
        "/etc/containerd/config.toml",
        'disabled_plugins = ["io.containerd.grpc.v1.cri"]\n' + engine_config("containerd"),
    )
    start_daemon("containerd", ready=succeeds("ctr", "--connect-timeout", "1s", "version"))


class Terminal:
    """A command on a terminal of 33 rows and 99 columns."""

    def __init__(self, command: list[str]) -> None:
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 33, 99, 0, 0))
        self.process = subprocess.Popen(["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave)
        self.slave, self.seen = slave, ""

    def expect(self, text: str) -> None:
        while text not in self.seen:
            if not select.select([self.master], [], [], PATIENCE_SECONDS)[0]:
                raise AssertionError(f"no {text!r} in {self.seen!r}")
            self.seen += os.read(self.master, 4096).decode()

    def finish(self) -> int:
        code = self.process.wait(PATIENCE_SECONDS)
        os.close(self.master)
        os.close(self.slave)
        return code


class Shared:
    """Nested, so that unittest does not run the base classes themselves."""

    class Engine(unittest.TestCase):
        role = ""

        def start(self, flags: list[str], *command: str) -> list[str]:
            """The command that runs the container `self.name`. The flags are Docker's."""
            raise NotImplementedError

        def enter(self, flags: list[str], *command: str) -> list[str]:
            raise NotImplementedError

        def signal_and_remove(self, signal: str) -> int:
            raise NotImplementedError

        def setUp(self) -> None:
            self.name = f"test-{uuid.uuid4().hex[:12]}"

        def tearDown(self) -> None:
            try:
                wait_for("the container to go", lambda: not leftovers())
            except AssertionError:
                self.fail(f"left behind: {leftovers()}")

        def test_streams_and_exit_code(self) -> None:
            script = f"{GVISOR_KERNEL_TEST}; read line; echo got $line; echo complaint >&2; exit 7"
            done = run(*self.start(["--rm", "-i"], "sh", "-c", script), stdin="input\n", check=False)
            kernel = "gvisor" if self.role == "coder" else "linux"
            self.assertEqual((done.returncode, done.stdout), (7, f"{kernel}\ngot input\n"), done.stderr)
            self.assertIn("complaint", done.stderr)
            last = decisions()[-1]
            self.assertEqual(
                (last["decision"], last["role"], last["backend"]), ("allowed", self.role, BACKENDS[self.role])
            )

        def converse(self, command: list[str]) -> None:
            script = 'test -t 0 && echo ready; read line; until [ "$(stty size)" = "33 99" ]; do sleep 0.1; done'
            terminal = Terminal([*command, "sh", "-c", script + "; echo got-$line; read line; exit 5"])
            terminal.expect("ready")
            os.write(terminal.master, b"typed\n")
            terminal.expect("got-typed")
            os.write(terminal.master, b"\n")
            self.assertEqual(terminal.finish(), 5, terminal.seen)

        def test_terminal(self) -> None:
            self.converse(self.start(["--rm", "-i", "-t"]))

        def test_exec_kill_and_remove(self) -> None:
            run(*self.start(["-d"], "sh", "-c", UNTIL_TERM))
            script = "until [ -e /tmp/ready ]; do sleep 0.1; done; read line; echo got $line; exit 3"
            done = run(*self.enter(["-i"], "sh", "-c", script), stdin="input\n", check=False)
            self.assertEqual((done.returncode, done.stdout), (3, "got input\n"), done.stderr)
            self.converse(self.enter(["-i", "-t"]))
            self.assertEqual(self.signal_and_remove("TERM"), 9)

        def test_sigkill(self) -> None:
            run(*self.start(["-d"], "sleep", "3600"))
            self.assertEqual(self.signal_and_remove("KILL"), 137)

    class DockerLike(Engine):
        program = ""

        def start(self, flags: list[str], *command: str) -> list[str]:
            own = ["--runtime", f"runtier-{self.role}", "--name", self.name, "--network", "none"]
            return [self.program, "run", *own, *flags, IMAGE, *command]

        def enter(self, flags: list[str], *command: str) -> list[str]:
            return [self.program, "exec", *flags, self.name, *command]

        def signal_and_remove(self, signal: str) -> int:
            run(self.program, "kill", "--signal", signal, self.name)
            code = int(run(self.program, "wait", self.name).stdout)
            run(self.program, "rm", "--force", self.name)
            return code

        def test_a_missing_command_is_127(self) -> None:
            done = run(*self.start(["--rm"], "no-such-command"), check=False)
            self.assertEqual(done.returncode, 127, done.stderr)
            self.assertIn("executable file not found", done.stderr)

        def test_writes_outlast_a_stop_and_reach_diff_and_commit(self) -> None:
            script = "for file in /file /tmp/file; do echo run >>$file; done; cat /file /tmp/file"
            self.assertEqual(run(*self.start([], "sh", "-c", script)).stdout, "run\n" * 2)
            self.assertEqual(run(self.program, "start", "--attach", self.name).stdout, "run\n" * 4)
            self.assertLessEqual(
                {"A /file", "A /tmp/file"}, set(run(self.program, "diff", self.name).stdout.split("\n"))
            )
            run(self.program, "commit", self.name, f"localhost/{self.name}")
            run(self.program, "rm", self.name)
            again = [f"localhost/{self.name}" if word == IMAGE else word for word in self.start(["--rm"])]
            self.assertEqual(run(*again, "cat", "/file", "/tmp/file").stdout, "run\n" * 4)

    class Confined(DockerLike):
        def test_privileged_is_refused_with_the_reason(self) -> None:
            done = run(*self.start(["--rm", "--privileged"], "true"), check=False)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn("add privileged to runtime_classes", done.stderr)
            self.assertEqual(decisions()[-1]["decision"], "refused")

        def test_the_engines_seccomp_profile_and_pids_limit_apply(self) -> None:
            script = "unshare -U true; echo $?; (for i in $(seq 40); do sleep 3600 & done; echo unlimited); echo end"
            profile = put(
                WORK / "profile.json",
                '{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["unshare"], "action": "SCMP_ACT_ERRNO"}]}',
            )
            flags = ["--rm", "--pids-limit", "20", "--security-opt", f"seccomp={profile}"]
            done = run(*self.start(flags, "sh", "-c", script))
            self.assertEqual(done.stdout, "1\nend\n", done.stderr)
            self.assertIn("Operation not permitted", done.stderr)
            self.assertIn("can't fork", done.stderr)

    class Containerd(Engine):
        @classmethod
        def setUpClass(cls) -> None:
            start_containerd()
            run("ctr", "images", "import", "--no-unpack", image_archive())

        def start(self, flags: list[str], *command: str) -> list[str]:
            own = ["--snapshotter", "native", "--runc-binary", f"{WORK}/bin/runtier-oci-{self.role}"]
            own += ["--null-io"] if "-d" in flags else []
            return ["ctr", "run", *own, *(flag for flag in flags if flag != "-i"), IMAGE, self.name, *command]

        def enter(self, flags: list[str], *command: str) -> list[str]:
            own = ["--exec-id", uuid.uuid4().hex, *(flag for flag in flags if flag != "-i")]
            return ["ctr", "tasks", "exec", *own, self.name, *command]

        def signal_and_remove(self, signal: str) -> int:
            run("ctr", "tasks", "kill", "--signal", f"SIG{signal}", self.name)
            wait_for("the task to stop", lambda: "STOPPED" in run("ctr", "tasks", "list").stdout)
            told = re.search(r"exit code (\d+)", run("ctr", "tasks", "delete", self.name).stderr)
            run("ctr", "containers", "delete", self.name)
            return int(told[1]) if told else 0


@cache
def set_up_podman() -> None:
    put("/etc/containers/containers.conf.d/50-runtier.conf", engine_config("podman"))
    put(
        "/etc/containers/storage.conf",
        '[storage]\ndriver = "vfs"\ngraphroot = "/var/lib/containers"\nrunroot = "/run/containers"\n',
    )
    # There is no systemd here, and root may lack the capability to raise its limits.
    put(
        "/etc/containers/containers.conf.d/60-test.conf",
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\nlog_driver = "k8s-file"\n'
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n',
    )
    run("podman", "load", "--input", image_archive())


@cache
def start_dockerd() -> None:
    start_containerd()
    put("/etc/docker/daemon.json", engine_config("docker"))
    flags = ["--storage-driver=vfs", "--iptables=false", "--ip-masq=false", "--bridge=none", "--oom-score-adjust=0"]
    start_daemon("dockerd", "--containerd=/run/containerd/containerd.sock", *flags, ready=succeeds("docker", "version"))
    run("docker", "load", "--input", image_archive())


class ContainerdOnRunc(Shared.Containerd):
    role = "planner"


class ContainerdOnGvisor(Shared.Containerd):
    role = "coder"


class DockerOnRunc(Shared.DockerLike):
    program, role = "docker", "planner"

    @classmethod
    def setUpClass(cls) -> None:
        start_dockerd()


class DockerOnGvisor(Shared.Confined, DockerOnRunc):
    role = "coder"

    def test_pause_and_the_memory_limit(self) -> None:
        run(*self.start(["-d", "--memory", "100m", "--memory-swap", "100m"], "sleep", "3600"))
        run("docker", "pause", self.name)
        run("docker", "unpause", self.name)
        fill = self.enter([], "dd", "if=/dev/zero", "of=/dev/null", "count=1")
        run(*fill, "bs=10M")
        self.assertNotEqual(run(*fill, "bs=300M", check=False).returncode, 0)
        run("docker", "rm", "--force", self.name)


class PodmanOnRunc(Shared.DockerLike):
    program, role = "podman", "planner"

    @classmethod
    def setUpClass(cls) -> None:
        set_up_podman()


class PodmanOnGvisor(Shared.Confined, PodmanOnRunc):
    role = "coder"

    def test_a_pod(self) -> None:
        podman = ["podman", "--runtime", f"runtier-{self.role}"]
        run(
            *podman,
            "pod",
            "create",
            "--name",
            self.name,
            "--network",
            "none",
            "--infra-image",
            IMAGE,
            "--infra-command",
            "sleep 3600",
        )
        run(*podman, "run", "-d", "--pod", self.name, IMAGE, "nc", "-ll", "-p", "8000", "-e", "echo", "neighbour")
        script = "until nc 127.0.0.1 8000 2>/dev/null; do sleep 0.1; done; exit 6"
        done = run(*podman, "run", "--pod", self.name, IMAGE, "sh", "-c", script, check=False)
        self.assertEqual((done.returncode, done.stdout), (6, "neighbour\n"), done.stderr)
        self.assertEqual(decisions()[-1]["rule"], "its pod's sandbox")
        run(*podman, "pod", "rm", "--force", "--time", "0", self.name)


class PodmanOnShim(PodmanOnGvisor):
    role = "shimmed"


class RootlessPodman(unittest.TestCase):
    def test_runc_works_and_gvisor_is_refused(self) -> None:
        set_up_podman()
        home = WORK / "rootless"
        put(home / ".config/containers/storage.conf", '[storage]\ndriver = "vfs"\n')
        run("cp", "-a", rootfs(), home / "rootfs")
        run("chown", "-R", "4242:4242", home)
        put("/etc/passwd", Path("/etc/passwd").read_text() + f"rootless:x:4242:4242::{home}:/bin/sh\n")
        user = [
            "setpriv",
            "--reuid=4242",
            "--regid=4242",
            "--clear-groups",
            "env",
            "-C",
            "/",
            f"HOME={home}",
            f"XDG_RUNTIME_DIR={home}",
        ]
        container = [
            "run",
            "--rm",
            "--network",
            "none",
            "--rootfs",
            str(home / "rootfs"),
            "/bin/sh",
            "-c",
            "id -u; exit 4",
        ]

        done = run(*user, "podman", "--runtime", "runtier-planner", *container, check=False)
        self.assertEqual((done.returncode, done.stdout), (4, "0\n"), done.stderr)
        done = run(*user, "podman", "--runtime", "runtier-coder", *container, check=False)
        self.assertIn("cannot run rootless", done.stderr)
        self.assertIn("2", run("wc", "-l", home / ".local/state/runtier/audit.jsonl").stdout.split())
