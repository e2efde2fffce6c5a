#!/usr/bin/env python3
"""Compare an import with `umoci unpack`, and a job's start in stored images with its start in `host`.

Both sides are interleaved in one run. The import includes flushing the image to disk, which umoci does not do.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SETTLE_SECONDS = 0.1


def seconds(*command: str | Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, input=b"", capture_output=True, timeout=1800, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command} failed: {done.stderr.decode(errors='replace')}")
    return time.perf_counter() - started


def peak_mebibytes(*command: str | Path) -> float:
    """The sum of the peaks of a process and its children, as often as they can be read."""
    peaks: dict[str, int] = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            listed = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True, check=False)
            for pid in [str(process.pid), *listed.stdout.split()]:
                try:
                    peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                except (OSError, IndexError):
                    continue
    if process.returncode != 0:
        raise SystemExit(f"{command} failed")
    return sum(peaks.values()) / 1024


def build_images(work: Path, root: Path) -> None:
    """`debian`, and `large`, which has a second layer of 1 GiB in 100,000 files."""
    seconds("umoci", "init", "--layout", work / "layout")
    seconds("umoci", "new", "--image", f"{work}/layout:debian")
    seconds("umoci", "raw", "add-layer", "--image", f"{work}/layout:debian", root)
    for number in range(100_000):
        path = work / "filler" / str(number // 1000) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(100) * 107)
    seconds("umoci", "insert", "--image", f"{work}/layout:debian", "--tag", "large", work / "filler", "/filler")
    shutil.rmtree(work / "filler")


def compare_imports(runtier: list[str], work: Path, rounds: int) -> None:
    importing = [*runtier, "image", "import", "debian", f"oci:{work}/layout:debian"]
    ours, again, theirs = [], [], []
    for _ in range(rounds):
        os.sync()
        ours.append(seconds(*importing))
        again.append(seconds(*importing))
        theirs.append(seconds("umoci", "unpack", "--image", f"{work}/layout:debian", work / "bundle"))
        seconds(*runtier, "image", "rm", "debian")
        shutil.rmtree(work / "bundle")
    ours_s, again_s, theirs_s = map(statistics.median, (ours, again, theirs))
    print(f"import {ours_s:.2f} s, umoci unpack {theirs_s:.2f} s, ratio {ours_s / theirs_s:.2f}")
    print(f"the same import again {again_s * 1000:.1f} ms")
    for name in ("debian", "large"):
        peak = peak_mebibytes(*runtier, "image", "import", name, f"oci:{work}/layout:{name}")
        print(f"memory to import {name}: {peak:.1f} MiB", flush=True)


def compare_starts(runtier: list[str], work: Path, rounds: int) -> None:
    print(f"{'':<8}{'host ms':>10}{'debian ms':>11}{'ratio':>7}{'large ms':>10}{'ratio':>7}")
    for backend in ("runc", "crun", "runsc"):
        policy = {
            "runtime_classes": {"class": {"backend": backend}},
            "tiers": [{"name": "tier", "runtime_classes": ["class"]}],
            "roles": {"role": {"tier": "tier", "images": ["*"]}},
        }
        (work / "policy.json").write_text(json.dumps(policy))
        running = [*runtier, "run", "--policy", str(work / "policy.json"), "--role", "role", "--image"]
        times: dict[str, list[float]] = {"host": [], "debian": [], "large": []}
        for _ in range(rounds + 1):
            for image, taken in times.items():
                time.sleep(SETTLE_SECONDS)
                taken.append(seconds(*running, image, "--", "/bin/true") * 1000)
        host, debian, large = (statistics.median(taken[1:]) for taken in times.values())
        print(f"{backend:<8}{host:>10.1f}{debian:>11.1f}{debian / host:>7.2f}{large:>10.1f}{large / host:>7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier")
    parser.add_argument("--root", type=Path, help="a tar of Debian with Python; otherwise mmdebstrap makes one")
    parser.add_argument("--imports", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    # Not /tmp, which may be in memory.
    with tempfile.TemporaryDirectory(prefix="runtier-speed-", dir="/var/tmp") as directory:
        work = Path(directory)
        root = arguments.root or work / "debian.tar"
        if not arguments.root:
            seconds("mmdebstrap", "--variant=apt", "--include=python3,python3-pip", "bookworm", root)
        build_images(work, root)
        runtier = [arguments.runtier, "--state-dir", str(work / "state")]
        compare_imports(runtier, work, arguments.imports)
        compare_starts(runtier, work, arguments.rounds)


if __name__ == "__main__":
    main()
