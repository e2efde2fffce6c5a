"""Images that umoci builds, by way of a real registry, on each runtime."""

import json
import os
import re
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

from image_support import BACKENDS, ELSEWHERE, HERE, Case, entry, file, installed_layer, run, tar

PACKAGES = ["base-files", "bash", "coreutils", "dash", "libc-bin", "python3", "python3-pip"]
# Needed only to install the others.
LEFT_OUT = {"debconf", "dpkg", "openssl", "perl", "tar"}


class RealImages(Case):
    def start_registry(self) -> str:
        settings = {"storage": {"filesystem": {"rootdirectory": str(self.scratch / "registry")}}}
        config = {"version": "0.1", "http": {"addr": "127.0.0.1:0"}} | settings
        self.log = self.scratch / "registry.log"
        with self.log.open("wb") as log:
            command = ["docker-registry", "serve", str(self.write("registry.yml", json.dumps(config).encode()))]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        deadline = time.monotonic() + 120
        while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)\D", self.log.read_text())):
            self.assertTrue(server.poll() is None and time.monotonic() < deadline, self.log.read_text())
            time.sleep(0.02)
        self.settings = self.scratch / ".config/containers"
        self.settings.mkdir(parents=True)
        (self.settings / "registries.conf").write_text(f'[[registry]]\nlocation = "{listening[1]}"\ninsecure = true\n')
        self.trust("insecureAcceptAnything")
        return listening[1]

    def trust(self, verdict: str) -> None:
        (self.settings / "policy.json").write_text(json.dumps({"default": [{"type": verdict}]}))

    def push(self, source: str, reference: str, *flags: str) -> str:
        noted = self.scratch / "pushed"
        flags += ("--all", "--dest-tls-verify=false", f"--digestfile={noted}")
        run("skopeo", "--insecure-policy", "copy", *flags, source, f"docker://{reference}")
        return noted.read_text().strip()

    def build_debian(self) -> str:
        image, bundle = f"{self.scratch}/debian:a", self.scratch / "bundle"
        run("umoci", "init", "--layout", self.scratch / "debian")
        run("umoci", "new", "--image", image)
        base = self.write("base.tar", installed_layer(PACKAGES, LEFT_OUT))
        run("umoci", "raw", "add-layer", "--image", image, base)
        run("umoci", "unpack", "--image", image, bundle)
        # As in the images that Python's own builders publish, pip may install into this one.
        for marker in (bundle / "rootfs/usr/lib").glob("python3*/EXTERNALLY-MANAGED"):
            marker.unlink()
        shutil.rmtree(bundle / "rootfs/usr/share/common-licenses")
        (bundle / "rootfs/etc/only-here").write_text("image\n")
        run("umoci", "repack", "--image", image, bundle)
        run("umoci", "config", "--image", image, "--config.env", "GREETING=h\u00e9llo")
        return f"oci:{image}"

    def write_wheel(self) -> Path:
        wheel = self.scratch / "sample-1-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("sample.py", "print(__file__)")
            archive.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
            archive.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr("sample-1.dist-info/RECORD", "")
        return wheel

    def test_debian_with_python_is_pulled_and_runs_on_each_backend(self) -> None:
        source, name = self.build_debian(), f"{self.start_registry()}/debian:a"
        pushed = self.push(source, name)
        self.assertEqual(self.image("pull", name)["digest"], pushed)
        expected, wheel = self.by_umoci(source), self.write_wheel()
        install = f"pip install -q --no-index {wheel.name} && python3 -m sample"
        look = "ls /etc/only-here; whoami; echo ${#GREETING}; python3 -c 'import sample' 2>&1 | tail -1"
        for backend in BACKENDS:
            with self.subTest(backend=backend):
                self.use(backend, image=pushed, writable_root=True)
                self.assertRegex(self.output_of("--file", wheel, "--lang", "sh", "-c", install), "^/usr/local/lib/")
                self.use(backend, image=name)
                self.assertEqual(
                    self.output_of("--lang", "bash", "-c", look),
                    "/etc/only-here\nagent\n5\nModuleNotFoundError: No module named 'sample'\n",
                )
        self.assertEqual(self.stored(name), expected)

    def test_a_pull_follows_the_users_settings_and_fetches_nothing_twice(self) -> None:
        registry = self.start_registry()
        name, ours = f"{registry}/multi:a", self.layout.image([tar(file("ours"))])
        other = self.layout.image([tar(file("other"))], architecture=ELSEWHERE)
        index = self.push(self.layout.tag("a", self.layout.index(**{ELSEWHERE: other, HERE: ours})), name)
        self.trust("reject")
        self.assertIn("rejected", self.runtier("image", "pull", name)["error"]["message"])
        self.assertIn("unknown", self.runtier("image", "pull", f"{registry}/multi:absent")["error"]["message"])
        self.assertEqual((self.image("list")["images"], os.listdir(self.state / "images/tmp")), ([], []))
        self.trust("insecureAcceptAnything")
        self.assertEqual(self.image("pull", name)["digest"], ours["digest"])
        self.assertEqual(self.image("inspect", index)["digest"], ours["digest"])
        self.assertEqual(self.image("pull", f"{registry}/multi@{index}")["digest"], ours["digest"])
        self.assertEqual(self.image("pull", f"{registry}/multi:absent@{index}")["digest"], ours["digest"])
        self.assertEqual(list(self.stored(f"{registry}/multi:absent@{index}")), ["ours"])
        with (self.settings / "registries.conf").open("a") as settings:
            settings.write(f'[[registry]]\nlocation = "{registry}/empty"\ninsecure = true\n')
            settings.write(f'[[registry.mirror]]\nlocation = "{registry}"\ninsecure = true\n')
        self.assertEqual(self.image("pull", f"{registry}/empty/multi:a")["digest"], ours["digest"])

        layer = json.loads(self.layout.blob_path(ours["digest"]).read_bytes())["layers"][0]["digest"][7:]
        shutil.rmtree(self.scratch / "registry/docker/registry/v2/blobs/sha256" / layer[:2] / layer)
        self.assertTrue(self.image("pull", name)["already_stored"])
        moved = self.push(self.layout.tag("b", self.layout.image([tar(file("newer"))])), name, "--format=v2s2")
        self.assertEqual(self.image("pull", f"docker://{name}")["digest"], moved)
        self.assertEqual(list(self.stored(name)), ["newer"])

    def test_a_musl_program_has_a_user_and_a_locale(self) -> None:
        code = b"""#include <langinfo.h>\n#include <locale.h>\n#include <pwd.h>\n#include <stdio.h>\n
            int main(void) { setlocale(LC_ALL, ""); printf("%s %s", getpwuid(1000)->pw_dir, nl_langinfo(CODESET)); }"""
        run("musl-gcc", "-x", "c", "-", "-o", self.scratch / "probe", stdin=code)
        programs = {"probe": self.scratch / "probe"} | {
            f"lib/{path.name}": path for path in Path("/lib").glob("ld-musl*")
        }
        root = tar(*(entry(name, data=path.read_bytes(), mode=0o755) for name, path in programs.items()))
        self.image("import", "musl", "-", stdin=root)
        for backend in BACKENDS:
            self.use(backend, image="musl")
            self.assertEqual(self.output_of("--", "/probe"), "/home/agent UTF-8")
