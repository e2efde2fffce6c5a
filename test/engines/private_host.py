#!/usr/bin/env python3
"""Run a command as if on a machine of its own, where it may start container engines.

usage: private_host.py BUILD_DIRECTORY COMMAND [ARG...]

It gets its own mounts, network, processes and cgroup tree, an empty /run and /var/lib, a writable copy of /etc, and
runtier installed in PATH. The kernel's own settings are read-only. Whatever it leaves ends with it.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLONE_NEWCGROUP = 0x02000000
# The kubelet and dockerd insist on writing these, so they get files of their own.
SHADOWED_SYSCTLS = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
]


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "-n", *arguments], check=True)


def cgroup_mounts() -> list[tuple[Path, str, str]]:
    rows = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    found = {row[1]: (Path(row[1]), row[2], row[3]) for row in rows if row[2] in ("cgroup", "cgroup2")}
    return [entry for point, entry in found.items() if point.startswith("/sys/fs/cgroup")]


def remove_cgroup(top: Path) -> None:
    deadline = time.monotonic() + 30
    for directory, _, _ in os.walk(top, topdown=False):
        while os.path.exists(directory):
            try:
                os.rmdir(directory)
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


def outside(build: Path, command: list[str]) -> int:
    work = Path(tempfile.mkdtemp(prefix="runtier-host-", dir="/tmp"))
    cgroups = [point / work.name for point, _, _ in cgroup_mounts()]

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup / "tasks").exists() and (cgroup / name).exists():
                    (cgroup / name).write_text((cgroup.parent / name).read_text())
        unshare = ["unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
        # A shell is PID 1, because it reaps the orphans.
        init = ["bash", "-c", '"$@"; exit', "init", sys.executable, __file__, "--inside", str(work), str(build)]
        return subprocess.run([*unshare, *init, *command], check=False).returncode
    finally:
        for cgroup in cgroups:
            remove_cgroup(cgroup)
        work.rmdir()


def show_own_cgroups(name: str) -> None:
    for point, _, _ in cgroup_mounts():
        (point / name / "cgroup.procs").write_text("0")
    if ctypes.CDLL(None).unshare(CLONE_NEWCGROUP) != 0:
        raise SystemExit("cannot make a cgroup namespace")
    for point, kind, options in cgroup_mounts():
        subprocess.run(["umount", "-n", "--lazy", point], check=True)
        kept = [option for option in options.split(",") if kind == "cgroup" and not option.startswith("release_agent")]
        mount("-t", kind, "-o", ",".join(["rw", *kept]), kind, point)
    root = Path("/sys/fs/cgroup")
    if (root / "cgroup.controllers").exists():
        (root / "init").mkdir()
        (root / "init/cgroup.procs").write_text("0")


def protect_sysctls(work: Path) -> None:
    # A user namespace may mount /proc only while one is fully in view.
    (work / "proc").mkdir()
    mount("-t", "proc", "proc", work / "proc")
    for part in ("kernel", "vm", "fs"):
        mount("--bind", "-o", "ro", f"/proc/sys/{part}", f"/proc/sys/{part}")
    for name in SHADOWED_SYSCTLS:
        if Path("/proc/sys", name).exists():
            shadow = work / name.replace("/", ".")
            shadow.write_text(Path("/proc/sys", name).read_text())
            mount("--bind", shadow, f"/proc/sys/{name}")


def empty_state_directories(kept: list[Path]) -> None:
    handles = {path: os.open(path, os.O_PATH) for path in kept}
    for directory in ("/run", "/var/lib", "/var/log", "/var/cache", "/opt"):
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", directory)
    for directory in ("/var/tmp", "/dev/shm"):
        mount("-t", "tmpfs", "tmpfs", directory)
    # The project itself may lie in one of them.
    for path, handle in handles.items():
        if not path.exists():
            path.mkdir(parents=True)
            mount("--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{handle}", path)


def inside(work: Path, build: Path, command: list[str]) -> None:
    mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", work)
    for part in ("bin", "libexec"):
        shutil.copytree(build / part, work / part, symlinks=True)
    for path in [work / "bin", *work.glob("bin/*"), work / "libexec", *work.glob("libexec/**/*")]:
        path.chmod(0o755)
    show_own_cgroups(work.name)
    protect_sysctls(work)
    for name in ("etc-upper", "etc-work"):
        (work / name).mkdir(mode=0o755)
    mount("-t", "overlay", "-o", f"lowerdir=/etc,upperdir={work}/etc-upper,workdir={work}/etc-work", "overlay", "/etc")
    empty_state_directories([Path(__file__).resolve().parents[2], build, *Path("/opt").glob("kata")])
    mount("--make-rshared", "/")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.umask(0o022)
    kept = {name: value for name, value in os.environ.items() if name in ("CI", "LANG")}
    search = f"{work}/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
    os.execvpe(
        command[0],
        command,
        kept | {"PATH": search, "HOME": str(work), "WORK": str(work), "PYTHONDONTWRITEBYTECODE": "1"},
    )


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        inside(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
    sys.exit(outside(Path(sys.argv[1]).resolve(), sys.argv[2:]))
