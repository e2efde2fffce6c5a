"""A compiler's warning stops CI's build, and nobody else's."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]


class Warnings(unittest.TestCase):
    def builds(self, **variables: str) -> bool:
        with tempfile.TemporaryDirectory() as build:
            command = ["make", f"BUILD={build}", "CPPFLAGS=-DTWICE=1 -DTWICE=2", f"{build}/plain/runtime/base/user.o"]
            env = {"PATH": os.environ["PATH"], **variables}
            done = subprocess.run(command, cwd=TOP, env=env, input="", capture_output=True, text=True)
        self.assertIn("redefined", done.stderr)
        return done.returncode == 0

    def test_a_user_gets_a_program_even_in_a_ci_of_their_own(self) -> None:
        self.assertTrue(self.builds(CI="true"))

    def test_a_warning_is_an_error_on_request(self) -> None:
        self.assertFalse(self.builds(WERROR="1"))
