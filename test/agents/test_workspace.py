"""What the frameworks' adapters share, which needs no framework."""

import asyncio
import contextlib
import os
import resource
import shutil
from unittest import mock

from runtier import DeniedError, Session
from runtier._process_tools import ProcessTools
from runtier._workspace import Workspace
from support import PNG, SECRET, Case, is_running, unique_seconds, wait_until


class MirrorCase(Case):
    def open(self, role="small", **options):
        self.work = self.directory()
        self.workspace = self.enterContext(contextlib.closing(Workspace(role=role, work_dir=self.work, **options)))

    def sh(self, code):
        return self.workspace.run([(code, "sh")])[:2]

    def listing(self):
        return sorted(str(path.relative_to(self.work)) for path in self.work.rglob("*"))

    def give(self, **files):
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)

    def texts(self):
        files = (name for name in self.listing() if (self.work / name).is_file())
        return {name: (self.work / name).read_text() for name in files}


class Mirrored(MirrorCase):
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

    def test_only_what_changed_comes_back(self):
        self.open()
        self.give(**{f"old/{number}": "same" for number in range(20)})
        self.sh("true")
        with (
            mock.patch.object(Session, "get_file", autospec=True, side_effect=Session.get_file) as files,
            mock.patch.object(Session, "get_tree", autospec=True, side_effect=Session.get_tree) as trees,
        ):
            self.sh("printf diff >new; touch -r old/1 new; mv new old/1; mkdir many; touch $(seq -f many/%g 10)")
        self.assertEqual([call.args[1] for call in files.call_args_list + trees.call_args_list], ["old/1", "many"])
        self.assertEqual((self.texts()["old/1"], len(self.texts())), ("diff", 30))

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
        self.assertRegex(output, r"^door\nwindow\n(?s:.*)\nlink stays in the sandbox only")
        for name in "../escaped", f"{outside}/escaped", "door/escaped", "window":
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

    def test_output(self):
        self.open()
        self.assertEqual(self.sh(r"printf '\0a\377'"), (0, r"\x00a\xff"))
        self.assertRegex(self.sh("seq 9999")[1], r"(?s)^1\n.*characters left out.*\n9999\n$")
        self.open(timeout=0.2)
        note = "Failed: timeout. It was stopped after 200ms. Do less in one call, or look for a hang.\n"
        self.assertEqual(self.sh("sleep 600"), (124, note))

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

        self.assertEqual(asyncio.run(main()).output, "early\n")

    def test_a_wrong_role_is_for_the_developer_and_a_refusal_for_the_model(self):
        self.open("absent")
        self.assertRaises(DeniedError, self.sh, "true")
        self.open("refused")
        self.assertEqual(self.sh("true")[0], 125)


class LikeATerminalAndANotebook(MirrorCase):
    def test_shell_state_values_figures_and_processes(self):
        self.open(keep_variables=True)
        self.assertEqual(self.sh("mkdir d; cd d; export A=a; [[ $A == a ]]"), (0, ""))
        self.assertEqual(self.sh('echo "$PWD $A"'), (0, "/workspace/d a\n"))
        code = (
            f"class F:\n def __repr__(s): return 'F'\n def _repr_png_(s): return {PNG!r}\nprint(1); display(F()); 6 * 7"
        )
        output = self.workspace.run([(code, "python")]).output
        [figure] = self.work.glob("*.png")
        self.assertEqual((output, figure.read_bytes()), (f"1\nF\n42\nA figure was saved as {figure.name}.\n", PNG))

        tools = ProcessTools(self.workspace)
        self.give(**{"d/given": "from the host\n"})
        id = tools.start_process("cat given; read line; echo $A$line; exit 3").split()[-1][:-1]
        wait_until(lambda: tools.read_process(id).endswith("offset 14.\nfrom the host\n"))
        self.assertEqual(tools.list_processes(), f"{id}: running")
        tools.write_process(id, "b\n")
        wait_until(lambda: tools.read_process(id, 14) == "It ended with exit code 3.\nab\n")
        self.assertRegex(tools.write_process(id, "late"), "^Failed: .*ended")
        self.assertRegex(tools.stop_process("absent"), "^Failed: .*no process")


class FileFidelity(MirrorCase):
    def git(self, *arguments):
        return self.output_of("git", "-c", "user.name=a", "-c", "user.email=a@a.test", *arguments, cwd=self.work)

    def test_a_checkout_with_links_and_its_own_main_stays_clean(self):
        commit = "git add -A && git -c user.name=a -c user.email=a@a.test commit -qm job"
        for role in "planner", "coder", "approved":
            self.open(role)
            self.give(**{"main.py": "x = 1\n", "lib/tool": "#!/bin/sh\n", ".gitignore": "__pycache__\n"})
            (self.work / "lib/tool").chmod(0o755)
            for name, target in ("tool", "lib/tool"), ("folder", "lib"), ("dangling", "absent"), ("out", "/etc"):
                (self.work / name).symlink_to(target)
            for arguments in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]:
                self.git(*arguments)
            blocks = [("import main; print(main.x)", "python"), ("./tool; git status --porcelain", "sh")]
            self.assertEqual(self.workspace.run(blocks)[:2], (0, "1\n"))
            self.assertEqual(self.git("status", "--porcelain"), "")

            self.assertEqual(self.sh(f"git rm -q out; ln -s ../main.py lib/new; mv tool moved; {commit}"), (0, ""))
            self.assertEqual(self.git("status", "--porcelain"), "")
            self.assertEqual(self.git("ls-files"), ".gitignore\ndangling\nfolder\nlib/new\nlib/tool\nmain.py\nmoved\n")
            self.assertEqual(self.sh("git gc -q; git status --porcelain"), (0, ""))
            self.git("fsck", "--strict")

    def test_modes_times_and_owners(self):
        for role in "small", "coder", "approved":
            self.open(role)
            self.give(edited="a", untouched="a", flipped="a", script="a", shared="a")
            modes = {"edited": 0o640, "untouched": 0o444, "flipped": 0o644, "script": 0o750, "shared": 0o666}
            for name, mode in modes.items():
                (self.work / name).chmod(mode)
                os.utime(self.work / name, ns=(0, 1_500_000_000_123_456_789))
            os.chown(self.work / "edited", 1234, 1234)
            before = (self.work / "untouched").stat()
            job = "stat -c '%a %.9Y' edited; echo b | tee -a edited >> shared; chmod 700 flipped; cp -p untouched copy"
            self.assertEqual(self.sh(f"{job}; > open; chmod 777 open"), (0, "640 1500000000.123456789\n"))
            self.assertEqual(self.sh("# filename: script\ntrue"), (0, ""))
            self.assertEqual(self.sh("stat -c %a script"), (0, "750\n"))
            os.umask(umask := os.umask(0))
            modes |= {"flipped": 0o700, "copy": 0o444 & ~umask, "open": 0o777 & ~umask}
            self.assertEqual({name: (self.work / name).stat().st_mode & 0o777 for name in self.listing()}, modes)
            self.assertEqual((self.work / "copy").stat().st_mtime_ns, before.st_mtime_ns)
            self.assertEqual((self.work / "untouched").stat().st_ctime_ns, before.st_ctime_ns)
            self.assertEqual((self.work / "edited").stat().st_uid, 1234)

    def test_a_file_with_a_secret_is_left_alone_and_holds_nothing_up(self):
        self.open("trusted")
        lasting = {"env": f"KEY={SECRET}", f"{SECRET}/a.conf": "b"}
        self.give(**lasting, doomed="a")
        self.assertEqual(self.sh("rm doomed"), (0, ""))
        self.assertEqual(self.sh("echo more >> env"), (0, "env stays in the sandbox only (secret).\n"))
        self.assertEqual(self.texts(), lasting)

    def test_a_file_is_kept_until_what_it_became_has_arrived(self):
        for move in "cat a >> env; rm a", "echo $KEY >> a; mv a b; ln -s b a", "truncate -s 9G a; mv a b":
            self.open("trusted")
            self.give(env=SECRET, a="only copy")
            self.assertIn("Not removed outside the sandbox: a.", self.sh(move)[1])
            self.sh("true")
            self.assertEqual(self.texts(), {"env": SECRET, "a": "only copy"})
        self.assertEqual(self.sh("truncate -s 9 b"), (0, ""))
        self.assertEqual(self.texts(), {"env": SECRET, "b": "only copy"})

    def test_a_kept_file_goes_back_in_when_the_host_overwrites_what_it_became(self):
        self.open("trusted")
        self.give(a="only copy")
        self.sh("echo $KEY >> a; mv a b")
        self.give(b="")
        self.assertEqual(self.sh("cat a"), (0, "only copy"))
        self.assertEqual(self.texts(), {"a": "only copy", "b": ""})

    def test_a_move_into_a_linked_folder(self):
        for role in "small", "approved":
            self.open(role)
            self.give(a="first", b="second")
            (self.work / "real").mkdir()
            (self.work / "inner").symlink_to("real")
            self.assertEqual(self.sh("mv a inner/"), (0, ""))
            (self.work / "outer").symlink_to(outside := self.directory())
            self.assertIn("Not removed outside the sandbox: b.", self.sh(f"mkdir -p {outside}; mv b outer/")[1])
            self.assertEqual((self.texts(), list(outside.iterdir())), ({"real/a": "first", "b": "second"}, []))

    def test_a_write_that_fails_on_the_host_loses_nothing(self):
        self.open()
        self.give(a="x" * (2 << 20))
        self.workspace.start()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            output = self.sh("mv a b")[1]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertIn("b stays in the sandbox only (File too large)", output)
        self.assertEqual(self.listing(), ["a"])
        self.sh("true")
        self.assertEqual(self.listing(), ["b"])

    def test_links_that_a_job_makes_stay_inside(self):
        self.open()
        (self.work / "door").symlink_to("/etc")
        links = "ln -s .. d/up; ln -s d/up/.. above; ln -s ../.. d/over; ln -s door/passwd through"
        self.assertEqual(self.sh(f"mkdir d; {links}")[1].count("stays in the sandbox only"), 3)
        self.assertEqual((sorted(os.listdir(self.work)), os.listdir(self.work / "d")), (["d", "door"], ["up"]))

    def test_a_job_swaps_files_folders_and_links(self):
        self.open()
        self.give(**{"file": "1", "folder/deep/inner": "2", "plain": "3"})
        swap = "mv file t; mv folder file; mv t folder; mv plain real; ln -s real plain"
        self.assertEqual(self.sh(swap), (0, ""))
        self.assertEqual(self.texts(), {"file/deep/inner": "2", "folder": "1", "plain": "3", "real": "3"})
        self.assertEqual(self.sh("cat folder file/deep/inner"), (0, "12"))
        self.assertEqual(os.readlink(self.work / "plain"), "real")

    def test_a_folder_goes_only_if_the_job_removed_it(self):
        self.open()
        self.give(**{"removed/deep/a": "", "emptied/a": "", "renamed/a": ""})
        (self.work / "removed/empty").mkdir()
        self.assertEqual(self.sh("rm -r removed emptied/a; mv renamed new"), (0, ""))
        self.assertEqual(self.listing(), ["emptied", "new", "new/a"])

    def test_a_private_folder_stays_private_under_a_new_name(self):
        self.open()
        self.give(**{"private/a": ""})
        (self.work / "private").chmod(0o700)
        self.assertEqual(self.sh("mv private moved"), (0, ""))
        self.assertEqual((self.work / "moved").stat().st_mode & 0o777, 0o700)

    def test_the_host_removes_and_replaces_folders(self):
        self.open()
        self.give(**{"gone/a": "", "to_file/a": "", "to_link/a": "", "to_folder": ""})
        self.assertEqual(
            self.sh("mkdir -p empty/too made locked; > made/a; > locked/a; chmod 555 gone locked"), (0, "")
        )
        for name in "gone", "to_file", "to_link", "made":
            shutil.rmtree(self.work / name)
        (self.work / "to_folder").unlink()
        (self.work / "to_link").symlink_to("to_folder")
        self.give(**{"to_file": "1", "to_folder/a": "2", "empty": "3", "locked/b": "4"})
        self.assertEqual(self.sh("test ! -e gone -a ! -e made && cat to_file to_link/a empty locked/b"), (0, "1234"))
        shutil.rmtree(self.work)
        self.assertEqual(self.sh("# filename: alone\nls -A"), (0, "alone\n"))

    def test_a_name_that_is_not_utf8_blocks_calls_only_while_it_is_there(self):
        self.open()
        self.give(**{"caf\udce9": "1"})
        code, output = self.sh("true")
        (self.work / "caf\udce9").rename(self.work / "cafe")
        self.assertEqual(self.sh("cat cafe"), (0, "1"))
        self.assertEqual(code, 125)
        self.assertIn(r"caf\xe9", output)

    def test_a_job_that_locks_itself_out_costs_the_host_nothing(self):
        self.open()
        self.give(**{"d/a": "1"})
        self.sh("chmod -R 644 .")
        self.give(b="2")
        self.assertEqual(self.sh("chmod -R u+X .; cat d/a b"), (0, "12"))
        self.assertEqual(self.texts(), {"d/a": "1", "b": "2"})

    def test_an_edit_on_the_host_during_a_job_is_kept(self):
        self.open()
        self.give(edited="old", removed="old")
        seconds = unique_seconds()

        async def main():
            job = f"echo job | tee edited > new; rm removed; sleep {seconds}"
            task = asyncio.create_task(self.workspace.run_async([(job, "sh")]))
            sleeper = await asyncio.to_thread(wait_until, lambda: is_running(seconds))
            self.give(edited="user", removed="user", new="user")
            os.kill(sleeper, 15)
            return await task

        self.assertEqual(asyncio.run(main()).output.count("changed outside the sandbox"), 2)
        self.assertEqual(self.sh("cat edited new removed"), (0, "useruseruser"))

    def test_files_come_back_from_a_job_that_lost_its_variables(self):
        self.open(keep_variables=True)
        self.workspace.run([("import os; open('saved', 'w').close(); os._exit(1)", "python")])
        self.assertEqual(self.listing(), ["saved"])


class Lasting(MirrorCase):
    LOST = "Variables, processes or files in memory from earlier calls did not survive; make again what you need.\n"
    KEPT = "The files in the workspace and the home are kept.\n"

    def test_what_a_block_wrote_before_it_ran_out_of_memory_comes_back(self):
        self.open()
        self.give(edited="old", doomed="")
        self.sh("true")
        self.give(edited="new")
        code = "open('edited', 'a').write('er'); open('made', 'w').write('kept'); b'x' * (1 << 28)"
        exit_code, output, _ = self.workspace.run([(code, "python")])
        self.assertEqual((exit_code, output.endswith(self.LOST + self.KEPT)), (137, True), output)
        self.assertEqual(self.texts(), {"doomed": "", "edited": "newer", "made": "kept"})
        self.assertEqual(self.sh("cat edited made; rm doomed"), (0, f"newerkept\n{self.LOST}{self.KEPT}"))
        self.assertEqual(self.listing(), ["edited", "made"])

    def test_a_file_that_a_job_never_got_is_sent_again(self):
        self.open()
        self.give(edited="old")
        self.sh("true")
        self.give(edited="new", added="added")
        ended_early = self.workspace._session.run("b'x' * (1 << 28)")
        with mock.patch.object(Workspace, "_stream", return_value=ended_early):
            self.sh("true")
        self.assertRegex(self.sh("cat edited added")[1], "^newadded")
        self.assertEqual(self.texts(), {"added": "added", "edited": "new"})

    def test_the_model_hears_of_a_pause_that_the_adapters_own_job_met(self):
        self.open()
        self.give(withdrawn="")
        self.sh("mkdir d; >d/f; cd d; export A=1")
        self.workspace._session.pause()
        (self.work / "withdrawn").unlink()
        self.assertEqual(self.sh("echo $PWD $A"), (0, f"/workspace/d 1\n{self.LOST}{self.KEPT}"))
        self.assertEqual(self.sh("true"), (0, ""))
        self.workspace._session.pause()
        tools = ProcessTools(self.workspace)
        self.assertIn("was paused", tools.list_processes())
        self.assertIn(self.LOST, tools.start_process("true"))

    def test_the_model_hears_why_a_session_ended(self):
        self.open()
        self.sh("printf kept >f")
        self.workspace._session.close()
        self.assertRegex(self.sh("cat f")[1], r"^kept\nThe earlier session had ended \(its caller ended it\)")
        self.workspace._session.close()
        self.assertIn("had ended (its caller", ProcessTools(self.workspace).start_process("true"))
        self.open("forgetful")
        output = self.workspace.run([("open('f', 'w'); b'x' * (1 << 28)", "python")]).output
        self.assertTrue(output.endswith(f"{self.LOST}The files that it wrote were lost.\n"), output)
        self.assertIn("had ended (it ran out of memory)", self.sh("true")[1])

    def test_a_removal_that_no_job_can_do_does_not_cost_the_session(self):
        self.open()
        self.give(withdrawn="")
        self.sh("printf kept >~/h")
        (self.work / "withdrawn").unlink()
        with mock.patch("runtier._workspace._on_paths", return_value=False):
            self.assertEqual(self.sh("ls; cat ~/h"), (0, "kept"))
