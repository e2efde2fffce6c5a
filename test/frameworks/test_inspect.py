import asyncio
import json
import subprocess
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from runtier.inspect_ai import RuntierConfig, RuntierSandbox
from support import POLICY, RUNTIER, Case

sys.path.append(str(Path(__file__).parents[1] / "images"))
from image_support import file, folder, installed_layer, tar  # noqa: E402

PACKAGES = ["adduser", "base-files", "bash", "coreutils", "dash", "findutils", "grep", "gzip", "libc-bin", "procps"]
PACKAGES += ["perl-base", "sed", "tar"]


def scripted(*calls):
    outputs = [ModelOutput.for_tool_call("mockllm/model", name, arguments) for name, arguments in calls]
    outputs.append(ModelOutput.from_content("mockllm/model", "Done."))
    # Or the mock would download a tokenizer to count with.
    for output in outputs:
        output.usage = ModelUsage()
    return get_model("mockllm/model", custom_outputs=outputs)


class OnRunc(Case):
    tier = "container"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        most = {"output": "100Mi"}
        role = {"tier": cls.tier, "image": "debian", "user": "root", "writable_root": True, "max_limits": most}
        roles = {"root": role | {"limits": {"memory": "1Gi", "disk": "512Mi"}}, "plain": {"tier": cls.tier}}
        (cls.root / "policy.json").write_text(json.dumps(POLICY | {"roles": POLICY["roles"] | roles}))
        masters = {name: Path(f"/usr/share/base-passwd/{name}.master").read_text() for name in ("passwd", "group")}
        for kind in "auth", "account", "password", "session":
            masters[f"pam.d/common-{kind}"] = f"{kind} required pam_unix.so\n"
        own = tar(*(file(f"etc/{name}", text) for name, text in masters.items()), folder("run"))
        (cls.root / "tree").mkdir()
        for layer in installed_layer(PACKAGES, {"debconf"}), own:
            subprocess.run(["tar", "-xC", cls.root / "tree"], input=layer, check=True)
        subprocess.run([RUNTIER, "image", "import", "debian", cls.root / "tree"], check=True, capture_output=True)

    def check(self, config, checks):
        async def main():
            environments = await RuntierSandbox.sample_init("checks", config, {})
            try:
                for check in checks:
                    with self.subTest(check.__name__):
                        await check(environments["default"])
            finally:
                await RuntierSandbox.sample_cleanup("checks", config, environments, False)
                await RuntierSandbox._shared_client().close()

        asyncio.run(main())

    def test_all_of_inspects_own_checks(self):
        self.assertEqual(len(self_check.__all__), 50)
        self.check(
            RuntierConfig(role="root", user="nobody"), [getattr(self_check, name) for name in self_check.__all__]
        )

    def test_its_checks_of_files_in_a_role_without_root(self):
        async def refuses_root(sandbox):
            with self.assertRaises(SandboxUserUnsupportedError):
                await sandbox.exec(["true"], user="root")

        names = [name for name in self_check.__all__ if "file" in name and not name.endswith("as_user")]
        self.check("plain", [refuses_root, *(getattr(self_check, name) for name in names)])

    def evaluate(self, sandbox, **options):
        model = scripted(
            ("text_editor", {"command": "str_replace", "path": "/workspace/a", "old_str": "old", "new_str": "new"}),
            ("bash_session", {"action": "type_submit", "input": "word=$(cat a)"}),
            ("bash_session", {"action": "type_submit", "input": "echo $word-$word"}),
            ("bash", {"command": "cat a"}),
        )
        task = inspect_ai.Task(
            [Sample("Edit the file.", files={"a": "old"})],
            solver=[use_tools(bash(), bash_session(wait_for_output=2), text_editor()), generate()],
            sandbox=sandbox,
        )
        [log] = inspect_ai.eval(task, model=model, log_dir=str(self.directory()), display="none", **options)
        self.assertEqual(log.status, "success", log.error)
        answers = [message.text for message in log.samples[0].messages if message.role == "tool"]
        self.assertIn("new-new", answers[2], log.samples[0].messages)
        self.assertEqual(answers[3], "new")

    def test_an_evaluation_with_its_tools(self):
        self.addCleanup(lambda: asyncio.run(RuntierSandbox._shared_client().close()))
        self.evaluate(SandboxEnvironmentSpec("runtier", RuntierConfig(role="root")))
        self.evaluate(("runtier", "plain"))


class OnGvisor(OnRunc):
    tier = "hardened"
