"""test/include_order.py on a tree that has every folder of the order, and one planted file."""

import runpy
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).resolve().parents[1] / "include_order.py"
FOLDERS = runpy.run_path(str(CHECK))["RANKS"]


class IncludeOrder(unittest.TestCase):
    def faults(self, source, included):
        with tempfile.TemporaryDirectory() as top:
            files = {f"{folder}/a.h": "" for folder in FOLDERS} | {source: f'\n#include "{included}"\n'}
            for name, text in files.items():
                Path(top, name).parent.mkdir(parents=True, exist_ok=True)
                Path(top, name).write_text(text)
            done = subprocess.run([CHECK, "out"], cwd=top, input="", capture_output=True, text=True)
        self.assertEqual(done.returncode, 1 if done.stderr else 0)
        return done.stderr

    def test_its_own_folder_and_later_ones_may_be_included(self):
        self.assertEqual(self.faults("runtime/policy/b.c", "runtime/policy/a.h"), "")
        self.assertEqual(self.faults("runtime/policy/b.c", "runtime/base/a.h"), "")
        self.assertEqual(self.faults("cmd/broker/b.c", "cmd/broker/parsers/a.h"), "")

    def test_an_earlier_folder_may_not(self):
        self.assertIn("runtime/base/b.h:2: runtime/base may not", self.faults("runtime/base/b.h", "runtime/wire/a.h"))
        self.assertIn("may not include from bundles,", self.faults("bundles/images/b.c", "bundles/a.h"))
        self.assertIn("by its path from the top", self.faults("runtime/base/b.c", "../wire/a.h"))

    def test_only_a_test_may_include_from_another_program(self):
        self.assertIn("cmd/runtier is private", self.faults("cmd/broker/b.c", "cmd/runtier/bench/a.h"))
        self.assertEqual(self.faults("test/unit/b.c", "cmd/runtier/a.h"), "")

    def test_a_folder_outside_the_order_fails_unless_it_was_built(self):
        self.assertIn("runtime/new: this folder is missing", self.faults("runtime/new/b.c", "runtime/base/a.h"))
        self.assertIn("new: this folder is missing", self.faults("new/b.c", "runtime/base/a.h"))
        self.assertEqual(self.faults("out/generated/b.c", "b.h"), "")
