"""What the frameworks' adapters share, which needs no framework."""

import asyncio
import contextlib

from runtier import DeniedError
from runtier._workspace import Workspace
from support import Case, is_running, unique_seconds, wait_until


class Mirrored(Case):
    def open(self, role="small", **options):
        self.work = self.directory()
        self.workspace = self.enterContext(contextlib.closing(Workspace(role=role, work_dir=self.work, **options)))

    def sh(self, code):
        return self.workspace.run([(code, "sh")])[:2]

    def listing(self):
        return sorted(str(path.relative_to(self.work)) for path in self.work.rglob("*"))

    def test_changes_go_both_ways(self):
        for role in "small", "approved":
            self.open(role)
            (self.work / "empty").mkdir()
            for name in "given", "doomed", "withdrawn":
                (self.work / name).write_text(name)
            self.assertEqual(self.sh("cp given empty/made; chmod +x empty/made; rm doomed"), (0, ""))
            self.assertEqual(self.listing(), ["empty", "empty/made", "given", "withdrawn"])
            self.assertTrue((self.work / "empty/made").stat().st_mode & 0o100)
            (self.work / "given").write_text("changed")
            (self.work / "withdrawn").unlink()
            self.assertEqual(self.sh("cat given; test ! -e withdrawn"), (0, "changed"))

    def test_blocks_stop_at_the_first_failure(self):
        self.open()
        blocks = [("# filename: lib/a.py\nx = 5", "Python"), ("import lib.a; print(lib.a.x); exit(2)", "")]
        self.assertEqual(self.workspace.run([*blocks, ("> late", "sh")]), (2, "5\n", str(self.work / "lib/a.py")))
        self.assertNotIn("late", self.listing())
        self.assertRegex(self.workspace.run([("", "cobol")]).output, "not run.*cobol")

    def test_the_users_own_main_is_kept(self):
        blocks = [("# filename: main.py\nx = 'mine'", "python"), ("import main; print(main.x)", "python")]
        for role in "small", "approved":
            self.open(role)
            self.assertEqual(self.workspace.run(blocks)[:2], (0, "mine\n"))
            self.assertEqual((self.work / "main.py").read_text(), blocks[0][0])
            self.assertEqual([name for name in self.listing() if "pycache" not in name], ["main.py"])
        with contextlib.closing(Workspace(role="small")) as unmirrored:
            self.assertEqual(unmirrored.run(blocks)[:2], (0, "mine\n"))

    def test_a_named_block_runs_as_its_file(self):
        self.open()
        for word in "first", "second":
            beside = (f"# filename: app/beside.py\nword = '{word}'", "python")
            named = ("# filename: /workspace/app/run.py\nimport beside; print(__file__, beside.word)", "python")
            self.assertEqual(self.workspace.run([beside, named])[:2], (0, f"/workspace/app/run.py {word}\n"))

    def test_nothing_passes_through_a_link(self):
        self.open()
        outside = self.directory()
        (outside / "private").write_text("private")
        (self.work / "door").symlink_to(outside)
        (self.work / "window").symlink_to(outside / "private")
        code, output = self.sh("ls; mkdir door; echo x > door/private; echo x > window; ln -s /etc link")
        self.assertRegex(output, r"^runtier_job.sh\nlink stays in the sandbox only.*\ndoor/private stays")
        for name in "../escaped", f"{outside}/escaped", "door/escaped":
            self.assertEqual(self.sh(f"# filename: {name}\ntrue")[0], 1)
        self.assertEqual([(path.name, path.read_text()) for path in outside.iterdir()], [("private", "private")])
        self.assertFalse((self.root / "escaped").exists())

    def test_a_file_that_cannot_come_back_is_not_removed(self):
        self.open()
        (self.work / "data").write_text("data")
        self.assertEqual(
            self.sh("truncate -s 100G data; > later"), (0, "data stays in the sandbox only (too_large).\n")
        )
        self.assertEqual((self.listing(), (self.work / "data").read_text()), (["data", "later"], "data"))

    def test_files_survive_the_sandbox(self):
        self.open()
        self.sh("printf kept > file")
        self.assertEqual(self.workspace.run([("b'x' * (1 << 28)", "python")]).exit_code, 137)
        self.assertRegex(self.sh("cat file")[1], "^kept\nThe earlier sandbox had ended")

    def test_output(self):
        self.open()
        self.assertEqual(self.sh(r"printf '\0a\377'"), (0, r"\x00a\xff"))
        self.assertRegex(self.sh("seq 9999")[1], r"(?s)^1\n.*characters left out.*\n9999\n$")
        self.open(timeout=0.2)
        self.assertEqual(self.sh("sleep 600"), (124, "Timeout: it was stopped after 0.2 s.\n"))

    def test_cancelling(self):
        self.open()
        seconds = unique_seconds()

        async def main():
            task = asyncio.create_task(
                self.workspace.run_async([(f"> early; sleep {seconds}", "sh"), ("> late", "sh")])
            )
            await asyncio.to_thread(wait_until, lambda: is_running(seconds))
            task.cancel()
            return await self.workspace.run_async([("ls", "sh")])

        self.assertEqual(asyncio.run(main()).output, "early\nruntier_job.sh\n")

    def test_a_wrong_role_is_for_the_developer_and_a_refusal_for_the_model(self):
        self.open("absent")
        self.assertRaises(DeniedError, self.sh, "true")
        self.open("refused")
        self.assertEqual(self.sh("true")[0], 125)
