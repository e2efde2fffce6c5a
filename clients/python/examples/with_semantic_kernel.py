"""A Semantic Kernel Kernel carries out a model's function call. Needs runtier[semantic-kernel]."""

import asyncio

from runtier.semantic_kernel import RuntierPlugin
from semantic_kernel import Kernel
from semantic_kernel.contents import ChatHistory, FunctionCallContent

# What a model would have asked for.
CALL = FunctionCallContent(id="1", name="sandbox-run_code", arguments={"code": "print('The answer is', 6 * 7)"})


async def main() -> None:
    kernel, history = Kernel(), ChatHistory()
    async with RuntierPlugin(role="coder") as plugin:
        kernel.add_plugin(plugin, "sandbox")
        await kernel.invoke_function_call(CALL, history)
    print(history.messages[-1].items[0])


asyncio.run(main())
