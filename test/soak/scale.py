#!/usr/bin/python3
"""Shows how CPU time and memory grow when each kind of input is ten times as large, and how soon a maximum is refused.

usage: scale.py RUNTIER
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Ten times the input may cost twenty times as much before it counts as growing out of proportion.
MOST_GROWTH = 20


def measure(*arguments, exit_code=0):
    """Returns seconds of the wall, and of runtier's own CPU, and its peak KiB."""
    began = time.monotonic()
    timer = ["/usr/bin/time", "--output", "usage", "--format", "%U %S %M"]
    with open("output", "w") as output:
        done = subprocess.run([*timer, sys.argv[1], *arguments], input=b"", stdout=output, stderr=subprocess.PIPE)
    assert done.returncode == exit_code, done
    user, system, peak = Path("usage").read_text().splitlines()[-1].split()
    return time.monotonic() - began, float(user) + float(system), int(peak)


def request(exit_code=0, **fields):
    Path("request").write_text(json.dumps({"role": "planner", "argv": ["true"], **fields}))
    return measure("run", "--json", "--request", "request", exit_code=exit_code)


def files(count, exit_code=0):
    return request(exit_code, files=[{"path": f"d{n % 100}/{n}", "text": "x"} for n in range(count)], collect=["**"])


def file_bytes(size):
    return request(files=[{"path": "a", "text": "x" * size}], collect=["a"])


def output(size):
    return request(argv=["sh", "-c", f"yes | head -c {size}"], limits={"output": size})


def roles(count, exit_code=0):
    lines = (f"  r{n}: {{tier: container, limits: {{pids: {n + 1 & 511 or 1}}}}}\n" for n in range(count))
    Path("policy.yaml").write_text("roles:\n" + "".join(lines))
    return measure("run", "--policy", "policy.yaml", "--role", "r0", "--", "true", exit_code=exit_code)


def write_log(count):
    """Copies of a real run's two records, with 30 callers and 16 runs open at a time."""
    if Path(f"log{count}").exists():
        return f"log{count}"
    Path(f"log{count}").mkdir()
    decision, result = Path("state/audit.jsonl").read_text().splitlines()[:2]
    real_id, previous = json.loads(decision)["id"], "0" * 64
    bodies = [line[line.index('"time"') : line.index(',"prev"')] for line in (decision, result)]
    with open(f"log{count}/audit.jsonl", "w") as log:
        for index in range(count):
            run = index // 32 * 16 + index % 16
            body = bodies[index // 16 % 2].replace(real_id, f"{run:024x}").replace('"root"', f'"team-{run % 30}"')
            line = f'{{"v":1,"seq":{index + 1},{body},"prev":"{previous}"'
            previous = hashlib.sha256(line.encode()).hexdigest()
            log.write(f'{line},"hash":"{previous}"}}\n')
    return f"log{count}"


def audit_verify(count):
    return measure("audit", "verify", "--state-dir", write_log(count))


def audit_list(count):
    return measure("audit", "list", "--state-dir", write_log(count))


def audit_search(count):
    return measure("audit", "list", "--json", "--caller", "team-7", "--state-dir", write_log(count))


with tempfile.TemporaryDirectory(prefix="runtier-scale-") as scratch:
    os.chdir(scratch)
    Path("built-in.yaml").write_text("roles: {planner: {tier: container}}")
    os.environ.update(RUNTIER_STATE_DIR="state", RUNTIER_POLICY="built-in.yaml")
    request()
    in_proportion = True
    sizes = {files: 1000, file_bytes: 10 << 20, output: 6 << 20, roles: 1000}
    for work, size in (sizes | dict.fromkeys((audit_verify, audit_list, audit_search), 100000)).items():
        (_, small_cpu, small_peak), (_, cpu, peak) = work(size), work(10 * size)
        print(
            f"{work.__name__:14} {size:>9} and ten times that: "
            f"CPU {small_cpu:.2f} and {cpu:.2f} s, {small_peak >> 10} and {peak >> 10} MiB"
        )
        in_proportion &= cpu <= MOST_GROWTH * max(small_cpu, 0.02) and peak <= MOST_GROWTH * small_peak
    for name, refused in (
        ("10,001 files", lambda: files(10001, 125)),
        ("a request of 257 MiB", lambda: request(125, stdin="x" * (257 << 20))),
        ("nesting of 33", lambda: request(125, env=json.loads("[" * 33 + "]" * 33))),
        ("10,001 roles", lambda: roles(10001, 125)),
    ):
        print(f"{name} refused in {refused()[0]:.2f} s")
    sys.exit(0 if in_proportion else "something grows out of proportion")
