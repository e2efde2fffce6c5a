import asyncio
import unittest

from autogen_agentchat.agents import CodeExecutorAgent
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor
from runtier.autogen import RuntierCodeExecutor
from support import ON_GVISOR, Case, is_running, unique_seconds, wait_until


def sh(executor, code, token=None):
    return executor.execute_code_blocks([CodeBlock(code, "sh")], token or CancellationToken())


class Executor(Case, unittest.IsolatedAsyncioTestCase):
    async def test_an_agent_shares_a_workspace_across_blocks_and_calls(self):
        work = self.directory()
        async with RuntierCodeExecutor(role="coder", work_dir=work) as executor:
            agent = CodeExecutorAgent("executor", code_executor=executor, approval_func=None)
            await agent.run(task=f"```python\n# filename: a.py\n{ON_GVISOR}\n```\n```sh\npython3 a.py > out\n```")
            result = await agent.run(task="```sh\ncat out; exit 3\n```")
        self.assertRegex(result.messages[-1].content, r"(?s)exit code: 3.*True")
        self.assertEqual((work / "out").read_text(), "True\n")

    async def test_timeout(self):
        async with RuntierCodeExecutor(timeout=1) as executor:
            self.assertEqual((await sh(executor, "sleep 600")).exit_code, 124)

    async def test_cancellation(self):
        token, seconds = CancellationToken(), unique_seconds()
        async with RuntierCodeExecutor() as executor:
            task = asyncio.create_task(sh(executor, f"sleep {seconds}", token))
            await asyncio.to_thread(wait_until, lambda: is_running(seconds))
            token.cancel()
            self.assertIn("cancelled", (await task).output)
            self.assertIn("cancelled", (await sh(executor, "> never", token)).output)
            self.assertEqual((await sh(executor, "test ! -e never")).exit_code, 0)
            self.assertFalse(is_running(seconds))

    async def test_restart_keeps_only_the_work_dir(self):
        async with RuntierCodeExecutor() as executor:
            await sh(executor, "> kept; > /tmp/lost")
            self.assertEqual((await sh(executor, "test -e /tmp/lost")).exit_code, 0)
            await executor.restart()
            self.assertEqual((await sh(executor, "test -e kept -a ! -e /tmp/lost")).exit_code, 0)

    async def test_component_configuration(self):
        work = self.directory()
        saved = RuntierCodeExecutor(role="coder", work_dir=work, memory="200Mi", token="hidden").dump_component()
        self.assertEqual(saved.config, {"role": "coder", "work_dir": str(work), "memory": "200Mi"})
        async with CodeExecutor.load_component(saved.model_dump(mode="json")) as executor:
            result = await executor.execute_code_blocks([CodeBlock(ON_GVISOR, "python")], CancellationToken())
            self.assertEqual((result.output, executor.work_dir), ("True\n", work))

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_autogen.py"))
