"""packaging/install-deps on a machine that has no package yet. Stand-ins keep it from changing the real one."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "packaging/install-deps"
STAND_INS = {
    "dpkg-query": "exit 1",
    "sudo": 'exec "$@"',
    # As Debian's packages do, it enables each service, and starts it unless it is masked.
    "apt-get": """case "$*" in *update) exit;; esac
        echo "$*" >asked
        for unit in containerd.service docker-registry.service; do
            touch units/$unit enabled/$unit; [ -e masked/$unit ] || touch started/$unit
        done
        [ ! -e broken ]""",
    "systemctl": """[ "$1" != --quiet ] || shift
        verb=$1; shift
        [ $verb != is-system-running ] || exec cat state
        for unit; do case $verb:$unit in
            *:--*) ;;
            list-unit-files:*) [ -e units/$unit ] || [ -e masked/$unit ] || exit 1; echo $unit;;
            mask:*) touch masked/$unit;;
            unmask:*) rm masked/$unit;;
            disable:*) [ ! -e masked/$unit ] && rm enabled/$unit;;
        esac; done""",
}


class InstallDeps(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="runtier-deps-"))
        self.addCleanup(shutil.rmtree, self.root)
        for directory in "bin", "units", "masked", "enabled", "started":
            (self.root / directory).mkdir()
        for name in "bash", "cat", "dirname", "env", "grep", "paste", "rm", "sort", "touch":
            (self.root / "bin" / name).symlink_to(shutil.which(name) or name)
        for name, script in STAND_INS.items():
            self.add_program(name, script)
        (self.root / "state").write_text("degraded\n")

    def add_program(self, name: str, script: str = "") -> None:
        (self.root / "bin" / name).write_text(f'#!/bin/sh\ncd "$ROOT"\n{script}\n')
        (self.root / "bin" / name).chmod(0o755)

    def install(self, exit_code: int = 0) -> list[str]:
        env = {"PATH": str(self.root / "bin"), "ROOT": str(self.root)}
        done = subprocess.run([SCRIPT, "images", "engines"], env=env, input="", capture_output=True, text=True)
        self.assertEqual(done.returncode, exit_code, done.stderr)
        return (self.root / "asked").read_text().split()

    def units(self, *states: str) -> list[str]:
        return sorted(f"{state} {unit.name}" for state in states for unit in (self.root / state).iterdir())

    def test_a_new_service_is_left_off(self) -> None:
        self.assertIn("containerd", self.install())
        self.assertEqual(self.units("masked", "enabled", "started"), [])

    def test_the_same_after_a_failure(self) -> None:
        (self.root / "broken").touch()
        self.install(1)
        self.assertEqual(self.units("masked", "enabled", "started"), [])

    def test_a_service_that_the_machine_had_is_left_alone(self) -> None:
        (self.root / "units/containerd.service").touch()
        self.install()
        self.assertEqual(self.units("enabled", "started"), ["enabled containerd.service", "started containerd.service"])

    def test_a_systemd_that_is_not_running_is_not_touched(self) -> None:
        (self.root / "state").write_text("offline\n")
        self.install()
        self.assertEqual(len(self.units("enabled", "started")), 4)

    def test_fedora_is_told_its_own_packages(self) -> None:
        (self.root / "bin/apt-get").unlink()
        self.add_program("dnf", "touch asked")
        env = {"PATH": str(self.root / "bin"), "ROOT": str(self.root)}
        said = subprocess.run([SCRIPT], env=env, input="", capture_output=True, text=True, check=True).stdout
        self.assertRegex(said, r"sudo dnf install .*glibc-static .*yajl-devel")
        self.assertFalse((self.root / "asked").exists())

    def test_a_containerd_from_elsewhere_is_kept(self) -> None:
        self.add_program("containerd")
        self.add_program("containerd-shim-runc-v2")
        self.assertNotIn("containerd", self.install())
