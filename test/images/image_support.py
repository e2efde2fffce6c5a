"""Writing images byte by byte, and a test case with a state directory of its own."""

import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RUNTIER = os.environ["RUNTIER"]
BACKENDS = ("runc", "crun", "runsc")
HERE, ELSEWHERE = ("amd64", "arm64") if platform.machine() == "x86_64" else ("arm64", "amd64")
RUNC_SHIM = "containerd-shim-runc-v2"
LOOPBACK_NAME = "mirror.runtier.invalid"
STORE_FIRST_ID = 0x77FF0000
MEDIA = "application/vnd.oci.image."

Entry = tuple[tarfile.TarInfo, bytes]
Json = dict[str, Any]


def entry(name: str, kind: bytes = tarfile.REGTYPE, data: bytes = b"", **attributes: object) -> Entry:
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), 1_600_000_000
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def file(name: str, text: str = "", **attributes: object) -> Entry:
    return entry(name, tarfile.REGTYPE, text.encode(), **attributes)


def folder(name: str, **attributes: object) -> Entry:
    return entry(name, tarfile.DIRTYPE, b"", **attributes)


def symlink(name: str, target: str, **attributes: object) -> Entry:
    return entry(name, tarfile.SYMTYPE, b"", linkname=target, **attributes)


def hard_link(name: str, target: str) -> Entry:
    return entry(name, tarfile.LNKTYPE, linkname=target)


def tar(*entries: Entry) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", encoding="utf-8") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def run(*command: str | Path, stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=600, check=False)
    assert done.returncode == 0, f"{command}: {done.stderr.decode(errors='replace')}"
    return done.stdout


def zstd(data: bytes) -> bytes:
    return run("zstd", "-c", stdin=data)


def installed_layer(packages: list[str], left_out: set[str]) -> bytes:
    """A tar of these packages and all that they need, as this machine has them, so that no mirror is involved."""
    table = run("dpkg-query", "-W", "-f", "${Package}\t${binary:Package}\t${Depends}, ${Pre-Depends}\n").decode()
    known = {row[0]: row[1:] for row in (line.split("\t") for line in table.splitlines())}
    wanted = list(packages)
    for package in wanted:
        needed = set(re.findall(r"(?:^|[,|] )([a-z0-9.+-]+)", known[package][1]))
        wanted += sorted(needed & known.keys() - set(wanted) - left_out)
    listed = run("dpkg-query", "-L", *(known[package][0] for package in wanted)).decode().splitlines()
    unwanted = ("/usr/share/doc", "/usr/share/locale", "/usr/share/man", "/dev", "/proc", "/sys", "/tmp", "/run")
    paths = [path for path in listed if path.startswith("/") and os.path.lexists(path)]
    real = {os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in paths}
    names = sorted(path[1:] for path in real if path != "/." and not path.startswith(unwanted))
    return run("tar", "-C", "/", "--no-recursion", "-cf", "-", "-T", "-", stdin="\n".join(names).encode())


class Layout:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tagged: list[Json] = []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob_path(self, name: str) -> Path:
        return self.path / "blobs" / name.replace(":", "/")

    def blob(self, kind: str, content: bytes | Json) -> Json:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blob_path(digest(data)).write_bytes(data)
        return {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data)}

    def image(self, layers: Sequence[bytes], pack: Callable[[bytes], bytes] = gzip.compress, **settings: Any) -> Json:
        root = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        config = self.blob("config.v1+json", {"architecture": HERE, "os": "linux", "rootfs": root} | settings)
        kind = "layer.v1.tar+" + ("zstd" if pack is zstd else "gzip")
        blobs = [self.blob(kind, pack(layer)) for layer in layers]
        return self.blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": blobs})

    def index(self, **images: Json) -> Json:
        listed = [image | {"platform": {"os": "linux", "architecture": name}} for name, image in images.items()]
        return self.blob("index.v1+json", {"schemaVersion": 2, "manifests": listed})

    def tag(self, name: str, image: Json) -> str:
        self.tagged.append(image | {"annotations": {"org.opencontainers.image.ref.name": name}})
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": self.tagged}))
        return f"oci:{self.path}:{name}"


def describe(root: Path, first_id: int = 0, folder_times: bool = False) -> dict[str, object]:
    """All that an image says about each path. Files that are hard links of one another name the first."""
    found: dict[str, object] = {}
    first_name: dict[int, str] = {}
    paths = [Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files]
    for path in sorted(paths):
        status, name = path.lstat(), str(path.relative_to(root))
        regular = stat.S_ISREG(status.st_mode)
        content = digest(path.read_bytes()) if regular else os.readlink(path) if path.is_symlink() else ""
        mode = status.st_mode & ~0o6000 if regular else status.st_mode
        # umoci leaves the time of the unpacking on a directory that a whiteout has reached into.
        time = int(status.st_mtime) if folder_times or not stat.S_ISDIR(status.st_mode) else None
        owner = (status.st_uid - first_id, status.st_gid - first_id)
        found[name] = f"{stat.filemode(mode)} {owner} {time} {content} {first_name.setdefault(status.st_ino, name)}"
    return found


class Case(unittest.TestCase):
    maxDiff = 4000

    def setUp(self) -> None:
        self.assertEqual(os.geteuid(), 0, "these tests need root")
        self.scratch = Path(tempfile.mkdtemp(prefix="runtier-images-"))
        self.addCleanup(shutil.rmtree, self.scratch, ignore_errors=True)
        self.state = self.scratch / "state"
        self.layout = Layout(self.scratch / "layout")
        self.policy = self.scratch / "policy.json"
        self.policy.write_text("{}")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.scratch),
            "RUNTIER_STATE_DIR": str(self.state),
            "RUNTIER_POLICY": str(self.policy),
        }

    def runtier(self, *arguments: str | Path, stdin: bytes = b"", through: Sequence[str] = ()) -> Json:
        command = [*through, RUNTIER, "--json", *arguments]
        done = subprocess.run(command, input=stdin, env=self.env, capture_output=True, timeout=600, check=False)
        self.assertEqual(done.stderr, b"")
        answer: Json = json.loads(done.stdout)
        if "ok" in answer:
            self.assertEqual(done.returncode, 0 if answer["ok"] else 125)
        return answer

    def image(self, *arguments: str | Path, stdin: bytes = b"") -> Json:
        answer = self.runtier("image", *arguments, stdin=stdin)
        self.assertTrue(answer["ok"], answer)
        return answer

    def root_of(self, name: str) -> Path:
        return Path(self.image("inspect", name)["rootfs"])

    def stored(self, name: str, folder_times: bool = False) -> dict[str, object]:
        return describe(self.root_of(name), STORE_FIRST_ID, folder_times)

    def by_umoci(self, source: str) -> dict[str, object]:
        target = Path(tempfile.mkdtemp(dir=self.scratch)) / "root"
        run("umoci", "raw", "unpack", "--image", source.removeprefix("oci:"), target)
        return describe(target)

    def write(self, name: str, data: bytes) -> Path:
        (self.scratch / name).write_bytes(data)
        return self.scratch / name

    def use(self, backend: str, **role: object) -> None:
        policy = {
            "hosts": {LOOPBACK_NAME: "127.0.0.1"},
            "runtime_classes": {"class": {"backend": backend} | ({"path": RUNC_SHIM} if backend == "shim" else {})},
            "tiers": [{"name": "tier", "runtime_classes": ["class"]}],
            "roles": {"job": {"tier": "tier", "limits": {"timeout": "5m"}} | role},
            "default_role": "job",
        }
        self.policy.write_text(json.dumps(policy))

    def output_of(self, *arguments: str | Path) -> str:
        result = self.runtier("run", *arguments)
        self.assertEqual((result["status"], result["exit_code"]), ("exited", 0), result)
        return str(result["stdout"])
