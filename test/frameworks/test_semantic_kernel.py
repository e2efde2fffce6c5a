import os
import unittest

from runtier.semantic_kernel import RuntierPlugin
from semantic_kernel import Kernel
from semantic_kernel.connectors.mcp import MCPStdioPlugin
from support import ON_GVISOR, Case


class Plugin(Case, unittest.IsolatedAsyncioTestCase):
    async def test_each_plugin_has_its_own_role(self):
        kernel = Kernel()
        async with RuntierPlugin(role="coder") as coder, RuntierPlugin(role="online") as online:
            run_code = kernel.add_plugin(coder, "coder")["run_code"]
            self.assertIn("api.test:443", kernel.add_plugin(online, "online")["run_code"].description)
            self.assertIn("no network", run_code.description)
            self.assertEqual([each.name for each in run_code.parameters], ["code", "language"])
            self.assertEqual(str(await kernel.invoke(run_code, code=ON_GVISOR)), "Succeeded with exit code 0.\nTrue\n")
            self.assertIn("Failed with exit code 3", str(await kernel.invoke(run_code, code="exit 3", language="sh")))
            functions = kernel.get_plugin("coder")
            self.assertEqual([each.name for each in functions["read_process"].parameters], ["id", "offset"])
            started = str(await kernel.invoke(functions["start_process"], command="sleep 600"))
            self.assertIn(
                "still running", str(await kernel.invoke(functions["read_process"], id=started.split()[-1][:-1]))
            )

    async def test_through_mcp(self):
        kernel = Kernel()
        async with MCPStdioPlugin("box", "runtier", args=["mcp", "--role", "coder"], env=dict(os.environ)) as plugin:
            result = await kernel.invoke(kernel.add_plugin(plugin)["run_code"], code=f"{ON_GVISOR}; exit(3)")
        self.assertRegex(str(result), r"(?s)^Failed: it exited with code 3.*True")

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_semantic_kernel.py"))
