"""Jobs with a terminal."""

from serving import RUNTIER, ServerTest, shell
from terminals import User, use_bash


class Terminal(ServerTest):
    def test_bash_without_a_server(self):
        self.write_policy()
        files = ["--policy", self.dir / "policy.json", "--state-dir", self.state]
        use_bash(self, User(self, [RUNTIER, "run", *files, "-it", "--", "bash", "--norc"], env={}))

    def test_a_request_with_a_terminal_and_its_input(self):
        self.start({"max_limits": {"timeout": "9m"}})
        # On gVisor a terminal never gives a reader the end of its input.
        reader = "head -c1" if self.backend == "runsc" else "cat"
        result = self.run_job(shell(f"{reader} >f; stty size >&2; cat f", tty={"cols": 7, "rows": 5}, stdin="a"))
        self.assertEqual((result["stdout"], result["stderr"], result["exit_code"]), ("a5 7\r\na", "", 0))
        self.assertEqual(result["limits"]["timeout_ms"], 540000)
        # Python writes no bytes for an empty string, and also within a traceback.
        code = "import os; print('', os.write(os.dup(1), b'')); 1 / 0"
        result = self.run_job({"language": "python", "code": code, "tty": {}, "limits": {"timeout": "30s"}})
        self.assertRegex(result["stdout"], r"(?s)^ 0\r\nTraceback.*ZeroDivisionError")


class Secrets(ServerTest):
    def test_a_terminals_line_ends_do_not_hide_one_from_the_mask(self):
        (self.dir / "key").write_text("ab\nfirst-line\nsecond-line")
        (self.dir / "key").chmod(0o600)
        self.start({"secrets": ["key"]}, secrets={"key": {"file": str(self.dir / "key"), "env": "KEY"}})
        self.assertNotIn("line", self.output(shell('echo "$KEY"', tty={})))


class TerminalOnGvisor(Terminal):
    backend = "runsc"


class TerminalOnShim(Terminal):
    backend = "shim"
