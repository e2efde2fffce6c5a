"""Holds a starting interpreter until its job arrives.

The init starts the job's real command line with this file on PYTHONPATH as `sitecustomize`, so it runs before Python
opens the script. It removes its own traces, imports the preloads, and waits. Python then goes on as in a cold start.
As a batch's template it waits again and again, and a fork of it goes on each time.

A message to or from the init is a 32-bit length and that many bytes, which are texts with a NUL between each two.
"""

import os
import sys

CONTROL = 3
STATELESS_DEVICES = "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
# The modules from before the job, by their names.
earlier_modules: "dict[str, object]" = {}


def borrow(name: str) -> "Any":
    """Imports a module that is needed only here, so that the job must not find it imported."""
    known = set(sys.modules)
    module = __import__(name)
    for borrowed in set(sys.modules) - known:
        del sys.modules[borrowed]
    return module


atexit, gc, resource = borrow("atexit"), borrow("gc"), borrow("resource")


def receive(message: bytes = b"") -> "list[str]":
    while len(message) < 4 or len(message) - 4 < int.from_bytes(message[:4], "little"):
        message += os.read(CONTROL, 4096 + len(message)) or os._exit(125)
    return os.fsdecode(message[4:]).split("\0")


def send(text: str) -> None:
    message = os.fsencode(text)
    message = len(message).to_bytes(4, "little") + message
    while message:
        message = message[os.write(CONTROL, message) :]


def remove_traces() -> None:
    here, _, rest = os.environ["PYTHONPATH"].partition(":")
    if os.environ["PYTHONPATH"] == here:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(here)
    sys.path_importer_cache.pop(here, None)
    del sys.modules["sitecustomize"]
    if any(f"{entry}/".startswith("/workspace/") for entry in sys.path):
        sys.exit("its search path leads into the workspace, whose files come only with the job")


def libraries() -> "set[str]":
    with open("/proc/self/maps", "rb") as maps:
        return {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line and b".so" in line}


def mentioned_in(library: str, names: "list[str]") -> "set[str]":
    """Those of the names that are among its C strings, as they are if it passes them to getenv."""
    found: set[str] = set()
    text = b""
    with open(library, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 18), b""):
            text = text[-max(map(len, names)) :] + chunk
            found |= {name for name in names if os.fsencode(name) + b"\0" in text}
    return found


def preload(modules: "list[str]", secrets: "list[str]") -> "set[str]":
    """Returns what a job may not change if it is to find these modules as it would have imported them itself."""
    facts = set()
    environment = type(os.environ)
    earlier_libraries = libraries() if secrets else set()

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> None:
            facts.add("module " + name.partition(".")[0])

    def get(self: "os._Environ[str]", name: str) -> str:
        facts.add("variable " + name)
        return environment.__getitem__(self, name)

    def iterate(self: "os._Environ[str]") -> object:
        facts.add("every variable")
        return environment.__iter__(self)

    os.environ.__class__ = type("Watched", (environment,), {"__getitem__": get, "__iter__": iterate})
    sys.meta_path.insert(0, Finder)
    for name in modules:
        try:
            __import__(name)
        except Exception as error:
            facts.add(f"warning cannot preload {name}: {error!r:.300}")
    sys.meta_path.remove(Finder)
    os.environ.__class__ = environment
    # What native code reads cannot be watched. The host knows what the standard library's does.
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    if any(file and file.endswith(".so") and "/lib-dynload/" not in file for file in files):
        facts.add("native code")
        # Or a role with a secret could never use such a preload.
        for library in libraries() - earlier_libraries if secrets else ():
            facts.update("variable " + name for name in mentioned_in(library, secrets))
    return facts


def spare_the_collector() -> None:
    """Walking all that is already loaded is most of an exit's time. The job's own module must not be among that."""
    earlier_modules.update(sys.modules)
    for name in "__main__", "sys", "builtins":
        del earlier_modules[name]
    # A frozen cycle is never freed, and so neither is what it holds.
    cycle: list[object] = [earlier_modules]
    cycle.append(cycle)
    gc.collect()
    gc.freeze()
    fresh = type(sys)("__main__")
    vars(fresh).update(vars(sys.modules["__main__"]), __annotations__={})
    if "__annotations__" not in vars(sys.modules["__main__"]):
        del vars(fresh)["__annotations__"]
    sys.modules["__main__"] = fresh


def skip_teardown() -> None:
    """Python would end by taking every module apart. It still does so with the job's own, whose objects may care."""
    for name in earlier_modules:
        sys.modules.pop(name, None)


class Template:
    """Forks each job of a batch. It has the job's user, so it checks that no job has changed what a fork inherits."""

    SET_DUMPABLE = 4
    IOPRIO_GET = {"x86_64": 252, "aarch64": 31}

    def __init__(self) -> None:
        ctypes, self.signal = borrow("_ctypes"), borrow("_signal")
        self.call, library = ctypes.call_function, ctypes.dlopen(None)
        self.prctl, self.syscall = ctypes.dlsym(library, "prctl"), ctypes.dlsym(library, "syscall")
        self.ioprio_get = self.IOPRIO_GET[os.uname().machine]
        self.sockets = borrow("_socket")
        self.control = self.sockets.socket(fileno=CONTROL)
        self.limits = {number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}
        # This closes its memory and descriptors to the jobs.
        if self.call(self.prctl, (self.SET_DUMPABLE, 0, 0, 0, 0)) != 0:
            sys.exit("it cannot close its memory to the jobs")
        self.mask = self.signal.pthread_sigmask(self.signal.SIG_BLOCK, self.signal.valid_signals())
        self.settings = self.read_settings()

    def read_settings(self) -> object:
        limits = [resource.getrlimit(number) for number in self.limits]
        io_priority = self.call(self.syscall, (self.ioprio_get, 1, 0))
        return limits, io_priority, os.nice(0), os.sched_getscheduler(0), os.sched_getaffinity(0)

    @staticmethod
    def report(*numbers: int) -> None:
        os.write(CONTROL, b"".join(number.to_bytes(8, "little") for number in numbers))

    def wait(self, child: int) -> None:
        # `wait4` would import it.
        is_imported = "resource" in sys.modules
        sys.modules["resource"] = resource
        _, status, usage = os.wait4(child, 0)
        if not is_imported:
            del sys.modules["resource"]
        self.report(child, 1, status, int((usage.ru_utime + usage.ru_stime) * 1e9), usage.ru_maxrss * 1024)

    def fork_each_job(self) -> "list[str]":
        """Returns in each child, with its job's message."""
        # A job could otherwise leave something in these pipes. Each child's own then arrive with the same numbers.
        os.closerange(0, 3)
        while os.read(CONTROL, 1) and self.read_settings() == self.settings:
            child = os.fork()
            if child == 0:
                return self.become_job()
            self.wait(child)
        os._exit(125)

    def become_job(self) -> "list[str]":
        os.setpgid(0, 0)
        self.call(self.prctl, (self.SET_DUMPABLE, 1, 0, 0, 0))
        message = receive(self.control.recvmsg(4096, self.sockets.CMSG_SPACE(3 * 4))[0])
        self.control.detach()
        self.signal.pthread_sigmask(self.signal.SIG_SETMASK, self.mask)
        # `random` reseeds itself after a fork, and these do not.
        for name in "numpy.random", "torch":
            if name in sys.modules:
                sys.modules[name].seed()
        self.report(os.getpid(), 0, 0, 0, 0)
        return message


def check_unshadowed(facts: "set[str]") -> None:
    for name in os.listdir("/workspace"):
        if "module " + name.partition(".")[0] in facts:
            sys.exit(f"a job would import {name} from the workspace in place of a preloaded module")


def check_nothing_is_shared() -> None:
    """Forks share open files and shared memory, through which one job would reach the next, and have no threads."""
    for name in os.listdir("/proc/self/fd"):
        path = "/proc/self/fd/" + name
        # That of the listing itself is gone by now.
        if int(name) > CONTROL and os.path.lexists(path) and os.readlink(path) not in STATELESS_DEVICES:
            sys.exit(f"a preload keeps {os.readlink(path)} open, which the jobs would share")
    with open("/proc/self/maps", "rb") as maps:
        if any(line.split()[1][1::2] == b"ws" for line in maps):
            sys.exit("a preload has shared memory, which the jobs would share too")
    if borrow("_thread")._count():
        sys.exit("a preload has started a thread, which the jobs would lack")


def take_job(message: "list[str]") -> None:
    process_limit, count, *rest = message
    os.close(CONTROL)
    arguments, variables = rest[: int(count)], rest[int(count) :]
    if process_limit:
        limit = min(int(process_limit), resource.getrlimit(resource.RLIMIT_NPROC)[1])
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    sys.argv += arguments
    getattr(sys, "orig_argv", []).extend(arguments)
    for variable in variables:
        name, _, value = variable.partition("=")
        os.environ.pop(name, None)
        os.environ[name] = value


def hold() -> "ImportError | None":
    """Returns the error that tells `site` that there is no sitecustomize, if there is no other."""
    absence = None
    remove_traces()
    try:
        __import__("sitecustomize")
    except ImportError as error:
        absence = error
    os.set_inheritable(CONTROL, False)
    send("")
    is_template, wanted = receive()
    modules, _, secrets = wanted.partition("\n")
    # The first that is registered runs last.
    atexit.register(skip_teardown)
    facts = preload(modules.split(), secrets.split())
    if is_template:
        check_unshadowed(facts)
        check_nothing_is_shared()
    template = Template() if is_template else None
    # The first use of the compiler touches many pages, and each is a slow fault under gVisor.
    compile("import a\ndef f(x, *y):\n    return [print(f'{z}', x.y + 1) for z in y if z]", "", "exec")
    spare_the_collector()
    send("".join(fact.replace("\n", " ") + "\n" for fact in sorted(facts)))
    take_job(template.fork_each_job() if template else receive())
    return absence


try:
    absence = hold()
except BaseException as failure:
    # `site` would carry on, and run the job without what it was to be given.
    os.write(2, os.fsencode(str(failure) if isinstance(failure, SystemExit) else repr(failure)))
    os._exit(125)
if absence:
    raise absence
