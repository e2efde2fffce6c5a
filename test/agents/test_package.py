"""The package as its users get it, and the example that needs no framework."""

import os
import shutil
import sys

from support import PACKAGE, Case

USE = """
import importlib.metadata, pathlib, runtier
print(runtier.Client().run("print(6 * 7)").stdout.strip(), importlib.metadata.version("runtier"))
print(pathlib.Path(runtier.__file__).with_name("py.typed").exists(), "site-packages" in runtier.__file__)
print([each for each in importlib.metadata.requires("runtier") if "extra ==" not in each])
"""


class Package(Case):
    def clean(self, *command):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PIP_", "GIT_"))
        }
        return self.output_of(*command, env=environment | {"PIP_NO_CACHE_DIR": "1"}, cwd=self.root)

    def copy(self):
        repository = self.directory()
        shutil.copytree(PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns("build", "*.egg-info"))
        return repository

    def install_and_use(self, source):
        environment = self.directory()
        self.clean(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", environment)
        self.clean(environment / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation", source)
        version = self.clean("runtier", "--version").split()[1]
        self.assertEqual(self.clean(environment / "bin/python", "-c", USE), f"42 {version}\nTrue True\n[]\n")

    def test_a_wheel(self):
        wheels, source = self.directory(), self.copy() / "clients/python"
        self.clean(sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", "-w", wheels, source)
        self.install_and_use(*wheels.iterdir())

    def test_a_git_url(self):
        repository = self.copy()
        git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"
        for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "test"]:
            self.clean(*git, *arguments)
        self.install_and_use(f"runtier @ git+file://localhost{repository}#subdirectory=clients/python")

    def test_the_compliance_assistant(self):
        self.assertEqual(
            self.example("compliance/assistant.py").splitlines(),
            [
                'planner on runc: {"group_by": "symbol", "large_over": 100000}',
                "coder on gvisor:",
                "ACME        1774.00 ok",
                "GLOBEX      7404.00 RESTRICTED",
                "INITECH   142500.00 LARGE",
                "the token is in the coder's environment: False",
                "another path of the API: 403",
                "the planner asks for the API: secret_denied",
            ],
        )
