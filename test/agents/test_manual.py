"""Follows the README, the tutorial and the guides: saves their files, runs their commands, and compares the output."""

import os
import re
import shlex
import subprocess
import sys

from support import PACKAGE, PATIENCE, RUNTIER, Case

SOURCE = PACKAGE.parents[1]
MARK = "\n-- next command --\n"


def steps_of(page):
    """Each is a command and the output that the page shows for it."""
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```$", (SOURCE / page).read_text(), re.M | re.S):
        if kind == "console":
            yield from (step.split("\n", 1) for step in re.split(r"^\$ ", block, flags=re.M)[1:])
        elif named := re.match(r"# (\S+\.(py|yaml))\n", block):
            yield f"printf %s {shlex.quote(block)} >{named[1]}", ""


class Manual(Case):
    def follow(self, page):
        steps, directory = list(steps_of(page)), self.directory()
        self.assertGreater(len(steps), 2)
        subprocess.run(["cp", "-r", "--parents", "docs/example", directory], cwd=SOURCE, check=True)
        script = "trap 'kill $(jobs -p) 2>/dev/null' EXIT\n"
        script += "".join(f"{command}\nprintf %s {shlex.quote(MARK)}\n" for command, _ in steps)
        environment = {
            "PATH": ":".join(map(os.path.dirname, (RUNTIER, sys.executable))) + ":/usr/sbin:/usr/bin",
            "PYTHONPATH": str(PACKAGE / "src"),
            "PYTHONDONTWRITEBYTECODE": "1",
            # A copy belongs to root, as a policy must, whoever owns the checkout.
            "RUNTIER_POLICY": str(directory / "docs/example/policy.yaml"),
            "RUNTIER_STATE_DIR": str(self.directory() / "state"),
        }
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=directory,
            env=environment,
            input="",
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PATIENCE,
        )
        for (command, shown), printed in zip(steps, done.stdout.split(MARK)[:-1], strict=True):
            pattern = ".*".join(map(re.escape, shown.strip().split("…")))
            self.assertRegex(printed.strip(), re.compile(rf"\A{pattern}\Z", re.S), command)

    def test_the_readme(self):
        self.follow("README.md")

    def test_the_tutorial(self):
        self.follow("docs/tutorial.md")

    def test_the_guides(self):
        for name in "coding-agent", "data-agent", "evaluation":
            with self.subTest(name):
                self.follow(f"docs/guides/{name}.md")
