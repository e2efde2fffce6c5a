"""Whole systems under `user: image` and `user: root`, built from this machine's packages."""

import functools
import hashlib
import http.server
import threading
from pathlib import Path

from image_support import BACKENDS, LOOPBACK_NAME, Case, Entry, entry, file, folder, installed_layer, run, symlink, tar

BASE = ["base-files", "bash", "coreutils", "dash", "libc-bin", "grep", "sed"]
ADMINISTRATION = ["adduser", "apt", "diffutils", "dpkg", "findutils", "login", "perl-base", "util-linux"]
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def accounts() -> list[Entry]:
    masters = {name: Path(f"/usr/share/base-passwd/{name}.master").read_text() for name in ("passwd", "group")}
    return [file(f"etc/{name}", text) for name, text in masters.items()]


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class AsBuilt(Case):
    def add(self, name: str, layers: list[bytes], **config: object) -> None:
        self.image("import", name, self.layout.tag(name, self.layout.image(layers, pack=bytes, config=config)))

    def expect_on_each_backend(self, script: str, expected: str, *flags: str, **role: object) -> None:
        for backend in (*BACKENDS, "shim"):
            with self.subTest(backend=backend):
                self.use(backend, **role)
                self.assertEqual(self.output_of(*flags, "--lang", "sh", "-c", script), expected)

    def test_a_checkout_whose_environment_is_set_up_in_roots_profile(self) -> None:
        """SWE-bench's images are laid out in this way."""
        environment = self.scratch / "opt/envs/testbed"
        run("/usr/bin/python3", "-m", "venv", "--without-pip", environment)
        activate = environment / "bin/activate"
        activate.write_text(activate.read_text().replace(str(self.scratch), ""))
        next(environment.glob("lib/*/site-packages")).joinpath("testbed.pth").write_text("/testbed\n")
        test = "import unittest, sums\nclass Sums(unittest.TestCase):\n  def test(self): assert sums.add(1, 2) == 3\n"
        own = tar(
            *accounts(),
            folder("root", mode=0o700),
            file("root/.profile", ". ~/.bashrc\n"),
            file("root/.bashrc", ". /opt/envs/testbed/bin/activate\n"),
            file("root/.gitconfig", "[user]\nname = a\nemail = a@example.test\n"),
            file("testbed/sums.py", "def add(a, b): return a - b\n"),
            file("testbed/test_sums.py", test),
        )
        system = installed_layer([*BASE, "git", "python3"], {"dpkg", "perl", "git-man"})
        layers = [system, run("tar", "-C", self.scratch, "-cf", "-", "opt"), own]
        self.add("swe", layers, WorkingDir="/testbed/", Env=[PATH])
        script = """bash -lec '
            echo $(id -un) $HOME $PWD $(command -v python)
            git init -q . && git add . && git commit -qm base
            python -B -m unittest 2>/dev/null || echo fails
            sed -i "s/a - b/a + b/" sums.py
            python -B -m unittest 2>/dev/null && git status --short'"""
        expected = "root /root /testbed /opt/envs/testbed/bin/python\nfails\n M sums.py\n"
        self.expect_on_each_backend(script, expected, image="swe", user="image", writable_root=True)

    def build_package(self, name: str, fields: str, *entries: Entry) -> str:
        """Returns its paragraph for the mirror's index."""
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.test>\nDescription: a\n"
        tree, package = self.scratch / name, self.scratch / f"mirror/{name}.deb"
        tree.mkdir()
        run(
            "tar",
            "-C",
            tree,
            "-xpf",
            "-",
            stdin=tar(folder("DEBIAN"), file("DEBIAN/control", control + fields), *entries),
        )
        run("dpkg-deb", "--build", tree, package)
        data = package.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        return f"{control}{fields}Filename: {package.name}\nSize: {len(data)}\nSHA256: {digest}\n\n"

    def start_mirror(self) -> int:
        (self.scratch / "mirror").mkdir()
        setup = "#!/bin/sh -e\nadduser --quiet --system --group --home /var/lib/greeter greeter\n"
        index = self.build_package(
            "greeter",
            "Depends: greeter-data\n",
            file("DEBIAN/postinst", setup, mode=0o755),
            file("usr/bin/greet", "#!/bin/sh\ncat /var/games/greeting\n", mode=0o755),
        )
        index += self.build_package(
            "greeter-data", "", file("var/games/greeting", "hello\n", uid=5, gid=60, mode=0o640)
        )
        (self.scratch / "mirror/Packages").write_text(index)
        server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Quiet, directory=self.scratch / "mirror")
        )
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server.server_address[1]

    def test_debian_installs_a_package_and_adds_a_user(self) -> None:
        mirror = f"{LOOPBACK_NAME}:{self.start_mirror()}"
        pam = {"auth": "pam_unix.so", "account": "pam_unix.so", "password": "pam_unix.so", "session": "pam_unix.so"}
        own = tar(
            *accounts(),
            *(file(f"etc/pam.d/common-{kind}", f"{kind} required {module}\n") for kind, module in pam.items()),
            file("etc/apt/sources.list", f"deb [trusted=yes] http://{mirror}/ ./\n"),
            file("var/lib/dpkg/status"),
            folder("run"),
        )
        self.add("debian", [installed_layer([*BASE, *ADMINISTRATION], {"debconf"}), own], Env=[PATH])
        # apt warns on stderr if it cannot download as its own user.
        script = """set -e
            (apt-get -qq update && apt-get -qq install greeter) 2>&1 | grep '^[WE]:' || greet
            stat -c %U:%G /var/games/greeting /var/lib/greeter
            adduser --quiet --disabled-password --gecos '' bob
            su - bob -c 'echo $HOME; touch own; greet 2>/dev/null || echo refused'
            adduser --quiet bob games && su bob -c greet"""
        expected = "hello\ngames:games\ngreeter:greeter\n/home/bob\nrefused\nhello\n"
        self.expect_on_each_backend(script, expected, image="debian", user="root", writable_root=True, network=[mirror])

    def test_a_musl_system_with_a_user_of_its_own(self) -> None:
        code = b"""#include <grp.h>\n#include <pwd.h>\n#include <stdio.h>\n#include <unistd.h>\n
            int main(int argc, char **argv) {
                struct passwd *user = getpwnam(argv[1]);
                if (initgroups(user->pw_name, user->pw_gid) || setgid(user->pw_gid) || setuid(user->pw_uid))
                    return puts("refused") < 0;
                return execvp(argv[2], argv + 2);
            }"""
        run("musl-gcc", "-x", "c", "-", "-o", self.scratch / "become", stdin=code)
        programs = {"bin/become": self.scratch / "become", "bin/busybox": Path("/bin/busybox")}
        programs |= {f"lib/{path.name}": path for path in Path("/lib").glob("ld-musl*")}
        root = tar(
            *(entry(name, data=path.read_bytes(), mode=0o755) for name, path in programs.items()),
            symlink("bin/sh", "busybox"),
            symlink("bin/id", "busybox"),
            file("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n"),
            file("etc/group", "root:x:0:\nnode:x:1000:\nweb:x:1010:node\n"),
            folder("home/node", uid=1000, gid=1000),
            folder("app", uid=1000, gid=1000),
        )
        self.add("musl", [root], User="node", WorkingDir="/app")
        node = "uid=1000(node) gid=1000(node) groups=1000(node),1010(web)\n"
        script = "id; echo $HOME $PWD; touch ~/a a; become root id"
        self.expect_on_each_backend(
            script, f"{node}/home/node /app\nrefused\n", image="musl", user="image", writable_root=True
        )
        self.expect_on_each_backend("become node id", node, image="musl", user="root")
