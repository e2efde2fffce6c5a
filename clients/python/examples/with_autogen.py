"""AutoGen's CodeExecutorAgent runs a message's code blocks. Needs runtier[autogen] and autogen-agentchat."""

import asyncio

from autogen_agentchat.agents import CodeExecutorAgent
from runtier.autogen import RuntierCodeExecutor

# What a model would have written.
MESSAGE = """
```python
open("answer.txt", "w").write(str(6 * 7))
```
```sh
echo "The answer is $(cat answer.txt)"
```
"""


async def main() -> None:
    async with RuntierCodeExecutor(role="coder") as executor:  # was: DockerCommandLineCodeExecutor()
        result = await CodeExecutorAgent("executor", code_executor=executor).run(task=MESSAGE)
        print(result.messages[-1].to_text())


asyncio.run(main())
