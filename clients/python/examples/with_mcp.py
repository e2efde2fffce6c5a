"""The MCP SDK's client calls `runtier mcp`. Needs only the package mcp."""

import asyncio
import os

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

# The SDK passes on only a few variables unless it is told to.
SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("RUNTIER_")}


async def main() -> None:
    async with Client(
        StdioServerParameters(command="runtier", args=["mcp", "--role", "coder"], env=SETTINGS)
    ) as client:
        result = await client.call_tool("run_code", {"code": "print('The answer is', 6 * 7)"})
        print(*(block.text for block in result.content if isinstance(block, TextContent)))


asyncio.run(main())
