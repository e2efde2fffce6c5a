"""Holds a starting interpreter until its job arrives.

The init starts the job's real command line with this file on PYTHONPATH as `sitecustomize`, so it runs before Python
opens the script. It removes its own traces, imports the preloads, and waits. Python then goes on as in a cold start.

A message to or from the init is a 32-bit length and that many bytes, which are texts with a NUL between each two.
"""

import os
import sys

CONTROL = 3
# Both are needed only here, so the job must not find them imported.
known = set(sys.modules)
gc, resource = __import__("gc"), __import__("resource")
for borrowed in set(sys.modules) - known:
    del sys.modules[borrowed]


def receive() -> "list[str]":
    message = b""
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
        sys.exit("its search path leads into the workspace, which is still empty")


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
    gc.collect()
    gc.freeze()
    fresh = type(sys)("__main__")
    vars(fresh).update(vars(sys.modules["__main__"]), __annotations__={})
    if "__annotations__" not in vars(sys.modules["__main__"]):
        del vars(fresh)["__annotations__"]
    sys.modules["__main__"] = fresh


def take_job() -> None:
    process_limit, count, *rest = receive()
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
    modules, _, secrets = receive()[0].partition("\n")
    facts = preload(modules.split(), secrets.split())
    # The first use of the compiler touches many pages, and each is a slow fault under gVisor.
    compile("import a\ndef f(x, *y):\n    return [print(f'{z}', x.y + 1) for z in y if z]", "", "exec")
    spare_the_collector()
    send("".join(fact.replace("\n", " ") + "\n" for fact in sorted(facts)))
    take_job()
    return absence


try:
    absence = hold()
except BaseException as failure:
    # `site` would carry on, and run the job without what it was to be given.
    os.write(2, f"{failure!r}\n".encode())
    os._exit(125)
if absence:
    raise absence
