"""Runs a session's Python jobs one after another in one namespace, as a notebook does.

A job arrives from the init with its three streams, as in waiting.py: the number of arguments, the arguments from the
script on, and its variables. The answer is one byte, the exit code. Between jobs the init keeps this process stopped.
"""

import array
import importlib
import linecache
import os
import socket
import sys
import time
import traceback
import types
import weakref

control = socket.socket(fileno=os.dup(3))
os.close(3)


def receive() -> "tuple[list[str], list[int]]":
    message, rights, _, _ = control.recvmsg(4096, socket.CMSG_SPACE(12))
    while len(message) < 4 or len(message) - 4 < int.from_bytes(message[:4], "little"):
        message += control.recv(1 << 16) or os._exit(125)
    return os.fsdecode(message[4:]).split("\0"), list(array.array("i", rights[0][2]))


def attach(streams: "list[int]") -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for stream in set(streams):
        os.close(stream)


def reap_last_jobs_children() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def remember_source(source: bytes, code: types.CodeType) -> None:
    """Keeps the lines for tracebacks for as long as any part of the code, such as a function, is still in use."""
    name, parts = code.co_filename, [code]
    for part in parts:
        parts += (inner for inner in part.co_consts if isinstance(inner, types.CodeType))
    alive = [None] * len(parts)

    def forget_part() -> None:
        alive.pop()
        if not alive:
            linecache.cache.pop(name, None)

    for part in parts:
        weakref.finalize(part, forget_part)
    linecache.cache[name] = (len(source), None, source.decode(errors="replace").splitlines(True), name)


def execute(namespace: "dict[str, object]", name: str) -> int:
    """Each job's code has a name of its own, so that a traceback through an earlier job shows that job's lines."""
    try:
        with open(sys.argv[0], "rb") as script:
            source = script.read()
        code = compile(source, name, "exec", dont_inherit=True)
        remember_source(source, code)
        exec(code, namespace)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return 1
    return 0


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass


def search_path(variables: "dict[str, str]") -> "list[str]":
    value = variables.get("PYTHONPATH")
    return [os.path.normpath(os.path.join("/workspace", entry)) for entry in value.split(":")] if value else []


def change_variables(last: "dict[str, str]", given: "dict[str, str]") -> None:
    """What a request sets is for that job; what code sets lasts. Python reads TZ and PYTHONPATH only at its start."""
    for name in last.keys() - given.keys():
        os.environ.pop(name, None)
    os.environ.update(item for item in given.items() if item not in last.items())
    time.tzset()
    if search_path(last) != search_path(given):
        rest = [entry for entry in sys.path[1:] if entry not in search_path(last)]
        sys.path[1:] = search_path(given) + rest


def serve() -> None:
    kept, own_pid = sys.modules["__main__"], os.getpid()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = "/workspace"
    given = dict(os.environ)
    number = 0
    while kept:
        (count, *rest), streams = receive()
        reap_last_jobs_children()
        attach(streams)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        sys.argv = rest[: int(count)]
        main.__file__ = sys.argv[0]
        last, given = given, dict(variable.split("=", 1) for variable in rest[int(count) :])
        change_variables(last, given)
        importlib.invalidate_caches()
        number += 1
        exit_code = execute(vars(main), f"<job {number}>") & 255
        flush()
        if os.getpid() != own_pid:
            os._exit(exit_code)
        attach([os.open(os.devnull, os.O_RDWR)] * 3)
        control.send(bytes([exit_code]))


serve()
