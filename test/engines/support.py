"""What the engine tests share. They run inside private_host.py, so they use the machine's usual paths."""

import hashlib
import io
import json
import os
import platform
import shlex
import subprocess
import tarfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

WORK = Path(os.environ["WORK"])
IMAGE = "localhost/runtier-test:1"
PATIENCE_SECONDS = 180
GVISOR_KERNEL_TEST = f'[ "$(uname -r)" = {shlex.quote(platform.release())} ] && echo linux || echo gvisor'

Value = TypeVar("Value")


def run(*command: str | Path, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    if check and done.returncode != 0:
        raise AssertionError(f"{command} exited {done.returncode}: {done.stdout}{done.stderr}")
    return done


def wait_for(what: str, condition: Callable[[], Value]) -> Value:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return value


def put(path: str | Path, text: str) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


daemons: dict[Path, subprocess.Popen[bytes]] = {}


def start_daemon(*command: str | Path, ready: Callable[[], object], name: str = "") -> None:
    """It ends with the private host."""
    log = WORK / f"{name or Path(command[0]).name}.log"
    with log.open("w") as output:
        daemons[log] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
    wait_for(str(command[0]), lambda: daemons[log].poll() is not None or ready())
    if daemons[log].poll() is not None:
        raise AssertionError(f"{command[0]} ended: {log.read_text()[-3000:]}")


def succeeds(*command: str | Path) -> Callable[[], bool]:
    return lambda: run(*command, check=False).returncode == 0


@cache
def rootfs() -> Path:
    root = WORK / "rootfs"
    for name in ("bin", "tmp", "etc", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    (root / "bin/busybox").write_bytes(Path("/bin/busybox").read_bytes())
    (root / "bin/busybox").chmod(0o755)
    for name in set(run("/bin/busybox", "--list").stdout.split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    return root


def save_image(name: str, root: Path, settings: dict[str, object], path: Path) -> Path:
    """Writes the directory as `docker save` would."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as files:
        for top in root.iterdir():
            files.add(top, top.name)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(path, "w") as archive:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@cache
def image_archive() -> Path:
    """Busybox. By default it waits for a signal, so it is a pause image too."""
    settings = {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"]}
    return save_image(IMAGE, rootfs(), settings, WORK / "image.tar")


def engine_config(engine: str) -> str:
    return run("runtier", "engine-config", engine, "--make-links").stdout


def decisions() -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = json.loads(run("runtier", "audit", "list", "--json").stdout)
    return records


def leftovers() -> list[str]:
    """The records and processes of containers."""
    found = [os.path.join(parent, name) for parent, names, _ in os.walk("/run") for name in names if "@runtier" in name]
    names = run("ps", "-eo", "comm=").stdout.split()
    return found + [name for name in names if name.startswith("runtier-") or name in ("exe", "runsc")]
