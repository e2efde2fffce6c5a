import asyncio
import base64
import os

from mcp import Client, StdioServerParameters
from support import ON_GVISOR, PNG, Case, is_running, unique_seconds, wait_until


def connect(role, mode):
    return Client(
        StdioServerParameters(command="runtier", args=["mcp", "--role", role], env=dict(os.environ)), mode=mode
    )


class OfficialClient(Case):
    async def use(self, mode, version):
        async with connect("coder", mode) as client:
            self.assertEqual(client.protocol_version, version)
            self.assertIn("run_code", [tool.name for tool in (await client.list_tools()).tools])
            result = await client.call_tool("run_code", {"code": f"{ON_GVISOR}; open('a.png', 'wb').write({PNG!r})"})
            self.assertIn("stdout:\nTrue", result.content[0].text)
            self.assertEqual(base64.b64decode(result.content[1].data), PNG)
            self.assertTrue((await client.call_tool("run_code", {"code": 1})).is_error)
        async with connect("planner", mode) as client:
            seconds = unique_seconds()
            task = asyncio.create_task(client.call_tool("run_command", {"command": f"sleep {seconds}"}))
            await asyncio.to_thread(wait_until, lambda: is_running(seconds))
            task.cancel()
            await asyncio.to_thread(wait_until, lambda: not is_running(seconds))
            self.assertFalse((await client.call_tool("run_command", {"command": "true"})).is_error)

    def test_the_current_protocol(self):
        asyncio.run(self.use("auto", "2026-07-28"))

    def test_the_older_handshake(self):
        asyncio.run(self.use("legacy", "2025-11-25"))

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_mcp.py"))
