import asyncio

from crewai import Agent
from crewai.mcp import MCPServerStdio
from runtier.crewai import RuntierTool
from support import ON_GVISOR, RUNTIER, Case


class Tool(Case):
    def test_a_tool_call(self):
        with RuntierTool(role="coder") as tool:
            self.assertIn("no network", tool.description)
            self.assertFalse(tool.cache_function({}, ""))
            self.assertEqual(tool.run(code=ON_GVISOR), "Succeeded with exit code 0.\nTrue\n")
            tool.to_structured_tool().invoke({"code": "echo kept > file", "language": "sh"})
            self.assertIn("kept", asyncio.run(tool.arun(code="cat file", language="sh")))
            tools = {each.name: each for each in tool.process_tools()}
            self.assertEqual(list(tools["read_process"].args_schema.model_fields), ["id", "offset"])
            started = tools["start_process"].run(command="sleep 600")
            self.assertEqual(
                tools["stop_process"].to_structured_tool().invoke({"id": started.split()[-1][:-1]}), "Stopped."
            )
            Agent(role="Coder", goal="Compute", backstory="Careful", llm=None, tools=[tool, *tools.values()])

    def test_through_mcp_a_named_session_outlives_each_connection(self):
        flags = ["mcp", "--role", "coder", "--socket", self.start_server()[0], "--session", "crew"]
        agent = Agent(role="Coder", goal="Compute", backstory="Careful", llm=None)
        tools = agent.get_mcp_tools([MCPServerStdio(command=RUNTIER, args=flags)])
        [run_code] = [tool for tool in tools if tool.name.endswith("run_code")]
        run_code.run(code=f"open('saved.py', 'w').write({ON_GVISOR!r})")
        self.assertIn("stdout:\nTrue", run_code.run(code="import saved"))

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_crewai.py"))
