"""An AG2 agent calls SandboxCodeTool. Needs runtier[ag2]."""

import asyncio
import json

from ag2 import Agent
from ag2.events import ToolCallEvent
from ag2.testing import TestConfig
from ag2.tools import SandboxCodeTool
from runtier.ag2 import RuntierEnvironment

# In place of a model.
CODE = "open('answer.txt', 'w').write(f'The answer is {6 * 7}')"
MODEL = TestConfig(ToolCallEvent(name="run_code", arguments=json.dumps({"code": CODE, "language": "python"})), "Done")


async def main() -> None:
    async with RuntierEnvironment(role="coder") as environment:  # was: DockerEnvironment()
        await Agent("coder", config=MODEL, tools=[SandboxCodeTool(environment)]).ask("Write 6 * 7 to answer.txt")
        print((await environment.run("cat answer.txt", "bash")).output)


asyncio.run(main())
