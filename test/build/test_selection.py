"""test/suite.py, which is behind TEST=PATTERN."""

import subprocess
import tempfile
import unittest
from pathlib import Path

SUITE = Path(__file__).resolve().parents[1] / "suite.py"
PYTHON_TESTS = """import os, unittest
class Colours(unittest.TestCase):
    def test_red(self): os.write(1, b"ran red\\n")
    def test_green(self): os.write(1, b"ran green\\n")
    def test_blue(self): self.fail()
"""
C_TESTS = """#include <criterion/criterion.h>
#include <stdio.h>
Test(colours, red) { puts("ran red"); }
Test(colours, green) { puts("ran green"); }
Test(colours, blue) { cr_assert_fail(); }
"""


class Selection(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.dir / "test_colours.py").write_text(PYTHON_TESTS)

    def run_suite(self, patterns, *suite):
        done = subprocess.run([SUITE, patterns, *suite], input="", capture_output=True, text=True)
        return done.returncode == 0, sorted(done.stdout.splitlines())

    def test_a_pattern_means_the_same_for_both_runners(self):
        program = self.dir / "colours"
        subprocess.run(["cc", "-xc", "-", "-lcriterion", "-o", program], input=C_TESTS, text=True, check=True)
        for suite in (
            ("unittest", self.dir),
            ("unittest", self.dir, "--jobs", "2"),
            ("criterion", program, "--jobs", "1"),
        ):
            with self.subTest(suite):
                self.assertEqual(self.run_suite("", *suite), (False, ["ran green", "ran red"]))
                self.assertEqual(self.run_suite("reen", *suite), (True, ["ran green"]))
                self.assertEqual(self.run_suite("olours*red green*", *suite), (True, ["ran green", "ran red"]))
                self.assertEqual(self.run_suite("red purple", *suite), (False, []))

    def test_a_module_that_cannot_be_imported_fails_any_selection(self):
        (self.dir / "test_broken.py").write_text("import no_such_module\n")
        self.assertEqual(self.run_suite("red", "unittest", self.dir), (False, []))
