"""A CrewAI agent calls the tool. Needs runtier[crewai]."""

import json
from typing import Any

from crewai import Agent, BaseLLM, Crew, Task
from runtier.crewai import RuntierTool


class ScriptedModel(BaseLLM):
    """In place of a model: it calls the tool, and then repeats what that said."""

    def call(self, messages: Any, *_: Any, **__: Any) -> str:
        if said := [message["content"] for message in messages if message["role"] == "assistant"]:
            return f"Final Answer: {said[-1].rpartition('Observation:')[2]}"
        arguments = json.dumps({"code": "print('The answer is', 6 * 7)"})
        return f"Thought: I will run code.\nAction: run_code\nAction Input: {arguments}"


with RuntierTool(role="coder") as tool:
    coder = Agent(role="Coder", goal="Compute", backstory="Careful", tools=[tool], llm=ScriptedModel(model="script"))
    task = Task(description="What is 6 * 7?", expected_output="A number", agent=coder)
    print(Crew(agents=[coder], tasks=[task]).kickoff())
