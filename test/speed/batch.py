#!/usr/bin/python3 -B
"""Scores HumanEval's programs as batches, beside a new unsandboxed python3 for each, on the same cores.

HumanEval is by Chen and others, "Evaluating Large Language Models Trained on Code", 2021. Give its HumanEval.jsonl.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

CLASSES = ("runc", "crun", "runsc")


def read_programs(path, prefix):
    problems = map(json.loads, Path(path).read_text().splitlines())
    return [
        f"{prefix}{each['prompt']}{each['canonical_solution']}\n{each['test']}\ncheck({each['entry_point']})\n"
        for each in problems
    ]


def unsandboxed(work, programs):
    """xargs starts them, since it adds almost nothing of its own."""
    paths = [work / f"{number}.py" for number in range(len(programs))]
    for path, program in zip(paths, programs, strict=True):
        path.write_text(program)
    command = ["xargs", "-0", "-n1", f"-P{len(os.sched_getaffinity(0))}", "/usr/bin/python3"]
    began = time.perf_counter()
    subprocess.run(
        command, input=b"\0".join(map(bytes, paths)), capture_output=True, check=True, env={"LANG": "C.UTF-8"}
    )
    return len(programs) / (time.perf_counter() - began)


def batch(runtier, work, role, programs, preload):
    jobs = [{"code": program} for program in programs]
    request = json.dumps({"role": role, "language": "python", "preload": preload, "jobs": jobs})
    command = [runtier, "batch", "-", "--policy", work / "policy.json", "--state-dir", work / "state"]
    began = time.perf_counter()
    done = subprocess.run(command, input=request, capture_output=True, text=True)
    elapsed = time.perf_counter() - began
    if done.stderr or [json.loads(line)["exit_code"] for line in done.stdout.splitlines()] != [0] * len(programs):
        raise SystemExit(f"a program failed on {role}: {done.stderr or done.stdout[-1000:]}")
    return len(programs) / elapsed


def compare(arguments, work, title, prefix, preload):
    programs = read_programs(arguments.humaneval, prefix) * arguments.repeat
    rates = {name: [] for name in ("no sandbox", *arguments.classes)}
    for _ in range(arguments.rounds):
        rates["no sandbox"].append(unsandboxed(work, programs))
        for name in arguments.classes:
            rates[name].append(batch(arguments.runtier, work, name, programs, preload))
    print(f"{title}: {len(programs)} programs a batch, with its start")
    for name, own in rates.items():
        ratio = statistics.median(rate / base for rate, base in zip(own, rates["no sandbox"], strict=True))
        print(f"  {name:12} {statistics.median(own):7.1f} a second {ratio:6.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier")
    parser.add_argument("humaneval")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeat", type=int, default=1, help="how often a batch has each program")
    parser.add_argument("--classes", nargs="+", default=CLASSES, choices=CLASSES)
    parser.add_argument("--no-numpy", action="store_true")
    arguments = parser.parse_args()
    policy = {
        "runtime_classes": {name: {"backend": name} for name in CLASSES},
        "tiers": [{"name": name, "runtime_classes": [name]} for name in CLASSES],
        "roles": {name: {"tier": name} for name in CLASSES},
    }
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        (work / "policy.json").write_text(json.dumps(policy))
        batch(arguments.runtier, work, arguments.classes[0], ["pass"], [])
        compare(arguments, work, "HumanEval", "", [])
        if not arguments.no_numpy:
            compare(arguments, work, "With numpy imported by each, and preloaded", "import numpy\n", ["numpy"])


main()
