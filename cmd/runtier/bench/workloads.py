"""The built-in workloads of `runtier bench`: main.py SCALE HOST:PORT TOKEN NAME...

Each prepares its input, times only the work, and checks the answer against one that it knows another way. For each name
it prints a line: "NAME ok NANOSECONDS", "NAME skip REASON" or "NAME fail REASON".
"""

import os
import sys
import time
from collections.abc import Callable

SCALE, SERVER, TOKEN = float(sys.argv[1]), sys.argv[2], sys.argv[3].encode()
# The work to time, and the answer that it must give.
Task = tuple[Callable[[], object], object]


class Missing(Exception):
    """The host lacks a program that the workload needs."""


def scaled(count: int) -> int:
    return max(1, int(count * SCALE))


def output_of(*command: str) -> bytes:
    import subprocess

    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout


def imports() -> Task:
    import subprocess  # noqa: F401  Loaded now, so that it is not timed.

    modules = "json, csv, re, argparse, decimal, logging, pathlib" if SCALE >= 1 else "json"
    return lambda: output_of(sys.executable, "-c", f"import {modules}; print(json.dumps([6 * 7]))"), b"[42]\n"


def csv_analysis() -> Task:
    import csv

    rows = 100 * scaled(250)
    with open("trades.csv", "w") as file:
        file.write("id,symbol,quantity,note\n")
        file.writelines(f'{i},S{i % 10},{i % 100},"filled, at {i}"\n' for i in range(rows))

    def work() -> object:
        totals: dict[str, int] = {}
        with open("trades.csv", newline="") as file:
            for row in csv.DictReader(file):
                totals[row["symbol"]] = totals.get(row["symbol"], 0) + int(row["quantity"])
        return totals

    return work, {f"S{k}": rows // 100 * (450 + 10 * k) for k in range(10)}


def compute() -> Task:
    n = scaled(700_000)
    return lambda: sum(i * i for i in range(n + 1)), n * (n + 1) * (2 * n + 1) // 6


def syscalls() -> Task:
    calls, (reading, writing) = scaled(4000), os.pipe()

    def work() -> object:
        moved = 0
        for _ in range(calls):
            os.write(writing, b"x")
            os.fstat(reading)
            moved += len(os.read(reading, 1))
        return moved

    return work, calls


def small_files() -> Task:
    count = scaled(600)

    def work() -> object:
        os.mkdir("small")
        for i in range(count):
            with open(f"small/{i}", "wb") as file:
                file.write(b"%d" % i)
        total = 0
        for name in os.listdir("small"):
            with open(f"small/{name}", "rb") as source:
                total += int(source.read())
            os.unlink(f"small/{name}")
        os.rmdir("small")
        return total

    return work, count * (count - 1) // 2


def large_file() -> Task:
    chunk, count = os.urandom(1 << 20), scaled(96)

    def work() -> object:
        with open("large", "wb") as file:
            for _ in range(count):
                file.write(chunk)
        with open("large", "rb") as source:
            intact = sum(source.read(len(chunk)) == chunk for _ in range(count))
        os.unlink("large")
        return intact

    return work, count


def sqlite() -> Task:
    import sqlite3

    commits = scaled(150)

    def work() -> object:
        database = sqlite3.connect("test.db")
        database.execute("create table t (id integer primary key, bucket integer, note text)")
        database.execute("create index by_bucket on t (bucket)")
        for first in range(0, 50 * commits, 50):
            with database:
                rows = [(i, i % 50, f"row {i}") for i in range(first, first + 50)]
                database.executemany("insert into t values (?, ?, ?)", rows)
        answer = database.execute("select count(*), sum(id) from t where bucket = 0").fetchone()
        database.close()
        return answer

    return work, (commits, 25 * commits * (commits - 1))


def compile_c() -> Task:
    import shutil
    import subprocess  # noqa: F401

    compiler, count = shutil.which("gcc") or shutil.which("clang"), scaled(12)
    if not compiler or not os.path.exists("/usr/include/stdio.h"):
        raise Missing("there is no C compiler with the C library's headers")
    with open("sum.c", "w") as file:
        file.write("#include <stdio.h>\n")
        for i in range(count):
            file.write(f"long f{i}(int n) {{ long s = 0; for (int k = 0; k < n; k++) s += k ^ {i}; return s; }}\n")
        calls = " + ".join(f"f{i}(100 * n)" for i in range(count))
        file.write(f'int main(int n, char **v) {{ printf("%ld", {calls}); }}\n')

    def work() -> object:
        output_of(compiler, "-O2", "-o", "sum", "sum.c")
        return int(output_of("./sum"))

    return work, sum(k ^ i for i in range(count) for k in range(100))


def spawn() -> Task:
    import subprocess  # noqa: F401

    count = scaled(20)
    return lambda: [int(output_of("echo", str(i))) for i in range(count)], list(range(count))


def fetch(server: str, requests: int) -> Task:
    import http.client

    def work() -> object:
        intact = 0
        for _ in range(requests):
            connection = http.client.HTTPConnection(server, timeout=60)
            connection.request("GET", "/")
            intact += connection.getresponse().read() == TOKEN * 2048
            connection.close()
        return intact

    return work, requests


def loopback() -> Task:
    import socket
    import threading

    listener, requests = socket.create_server(("127.0.0.1", 0)), scaled(100)
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(TOKEN) * 2048, TOKEN * 2048)

    def serve() -> None:
        for _ in range(requests):
            with listener.accept()[0] as peer:
                peer.recv(4096)
                peer.sendall(reply)

    threading.Thread(target=serve, daemon=True).start()
    return fetch(f"127.0.0.1:{listener.getsockname()[1]}", requests)


WORKLOADS: dict[str, Callable[[], Task]] = {
    "imports": imports,
    "csv": csv_analysis,
    "compute": compute,
    "syscalls": syscalls,
    "small-files": small_files,
    "large-file": large_file,
    "sqlite": sqlite,
    "compile": compile_c,
    "spawn": spawn,
    "http": loopback,
    "egress": lambda: fetch(SERVER, scaled(40)),
}


def run(name: str) -> str:
    try:
        work, expected = WORKLOADS[name]()
        began = time.perf_counter_ns()
        answer = work()
        elapsed = time.perf_counter_ns() - began
    except (Missing, ImportError) as lack:
        return f"skip {lack}"
    except Exception as error:
        return f"fail {error!r}"
    return f"ok {elapsed}" if answer == expected else f"fail the answer was {answer!r:.100}, not {expected!r:.100}"


for chosen in sys.argv[4:]:
    print(chosen, run(chosen))
