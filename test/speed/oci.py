#!/usr/bin/env python3
"""Compare create + start + delete through runtier-oci on the runc class with bare runc, interleaved in one run.

Both get the same bundle. runtier-oci also reads its policy, and writes its decision to the audit log on disk.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path


def write_bundle(runc: str, bundle: Path) -> None:
    (bundle / "rootfs").mkdir(parents=True)
    shutil.copy("/bin/busybox", bundle / "rootfs/true")
    subprocess.run([runc, "spec"], cwd=bundle, check=True)
    config = json.loads((bundle / "config.json").read_text())
    config["process"].update(terminal=False, args=["/true"])
    (bundle / "config.json").write_text(json.dumps(config))


def milliseconds(runtime: list[str], bundle: Path, name: str) -> float:
    def call(*arguments: str) -> float:
        started = time.perf_counter()
        # The container keeps these pipes, so they are not read to their end.
        pipe = subprocess.PIPE
        with subprocess.Popen([*runtime, *arguments], stdin=pipe, stdout=pipe, stderr=pipe) as process:
            if process.wait() != 0:
                raise SystemExit(f"{runtime[0]} {arguments[0]} failed: {process.communicate()[1].decode()}")
            return time.perf_counter() - started

    elapsed = call("create", "--bundle", str(bundle), name) + call("start", name)
    while json.loads(subprocess.check_output([*runtime, "state", name]))["status"] != "stopped":
        time.sleep(0.001)
    return (elapsed + call("delete", name)) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier_oci")
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    runc = shutil.which("runc")
    if runc is None:
        raise SystemExit("runc is not installed")
    # The audit log is on a disk, and the runtime's state in memory, as they are on a node.
    with (
        tempfile.TemporaryDirectory(prefix="runtier-speed-", dir="/var/tmp") as on_disk,
        tempfile.TemporaryDirectory(prefix="runtier-speed-", dir="/dev/shm") as root,
    ):
        work = Path(on_disk)
        write_bundle(runc, work / "bundle")
        (work / "policy.yaml").write_text("roles: {planner: {tier: container}}\ndefault_role: planner\n")
        ours = [arguments.runtier_oci, "--policy", str(work / "policy.yaml"), "--state-dir", str(work / "state")]
        sides = [[*ours, "--root", root], [runc, "--root", root]]
        times: list[list[float]] = [[], []]
        for turn in range(arguments.rounds + 1):
            for side in (turn % 2, 1 - turn % 2):
                times[side].append(milliseconds(sides[side], work / "bundle", work.name))
    ours_ms, bare_ms = (statistics.median(side[1:]) for side in times)
    print(f"runtier-oci {ours_ms:.1f} ms, bare runc {bare_ms:.1f} ms, ratio {ours_ms / bare_ms:.2f}")


if __name__ == "__main__":
    main()
