#!/usr/bin/env python3
"""Compare a cold `runtier run -- /bin/true` with each bare runtime, interleaved in one run.

runtier has seccomp, limits and the audit log on. The bare runtime runs the spec that its own `spec` command
writes, with none of them, on the same /usr.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

# What each bare runtime needs to start at all: crun refuses hybrid cgroups, and runsc may refuse a network.
BARE_FLAGS = {"runc": [], "crun": [], "runsc": ["--network=none"]}
HYBRID = Path("/sys/fs/cgroup/unified")
# Long enough for runtier's teardown to finish, so that it never slows the other side.
SETTLE_SECONDS = 0.1


def write_stock_bundle(program: str, bundle: Path) -> None:
    (bundle / "rootfs/usr").mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    subprocess.run([program, "spec"], cwd=bundle, check=True, input=b"", capture_output=True)
    config = json.loads((bundle / "config.json").read_text())
    config["process"].update(terminal=False, args=["/bin/true"])
    config["mounts"].append({"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]})
    (bundle / "config.json").write_text(json.dumps(config))


def milliseconds(command: list[str]) -> float:
    time.sleep(SETTLE_SECONDS)
    started = time.perf_counter()
    done = subprocess.run(command, input=b"", capture_output=True, timeout=60, check=False)
    elapsed = time.perf_counter() - started
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed: {done.stderr.decode(errors='replace')}")
    return elapsed * 1000


def compare(runtier: str, backend: str, program: str, work: Path, rounds: int) -> None:
    write_stock_bundle(program, work / "bundle")
    policy = {
        "runtime_classes": {"class": {"backend": backend, "path": program}},
        "tiers": [{"name": "tier", "runtime_classes": ["class"]}],
        "roles": {"role": {"tier": "tier"}},
        "default_role": "role",
    }
    (work / "policy.json").write_text(json.dumps(policy))
    ours = [runtier, "run", "--policy", str(work / "policy.json"), "--state-dir", str(work / "state")]
    ours += ["--", "/bin/true"]
    bare = [program, *BARE_FLAGS[backend], "--root", str(work / "root"), "run", "--bundle", str(work / "bundle")]
    bare += [work.name]

    milliseconds(ours)
    milliseconds(bare)
    pairs = [(milliseconds(ours), milliseconds(bare)) for _ in range(rounds)]
    ours_ms, bare_ms = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{backend:<8}{ours_ms:>12.1f}{bare_ms:>12.1f}{ours_ms / bare_ms:>9.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier")
    parser.add_argument("--rounds", type=int, default=60)
    arguments = parser.parse_args()
    print(f"{'':<8}{'runtier ms':>12}{'bare ms':>12}{'ratio':>9}")
    for backend in BARE_FLAGS:
        program = shutil.which(backend)
        if program is None:
            print(f"{backend:<8}skipped: not installed")
        elif backend == "crun" and HYBRID.is_mount():
            print(f"{backend:<8}skipped: bare crun refuses hybrid cgroups")
        else:
            # Not /tmp, which may be in memory and so spare the audit log its wait for the disk.
            with tempfile.TemporaryDirectory(prefix="runtier-speed-", dir="/var/tmp") as work:
                compare(arguments.runtier, backend, program, Path(work), arguments.rounds)


if __name__ == "__main__":
    main()
