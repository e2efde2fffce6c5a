"""A classic AG2 ConversableAgent runs a message's code block. Needs runtier[ag2-classic]."""

from autogen import ConversableAgent
from runtier.ag2 import RuntierCodeExecutor

# What a model would have written.
MESSAGE = "```python\nprint('The answer is', 6 * 7)\n```"

with RuntierCodeExecutor(role="coder") as executor:  # was: DockerCommandLineCodeExecutor()
    agent = ConversableAgent("executor", code_execution_config={"executor": executor}, human_input_mode="NEVER")
    print(agent.generate_reply(messages=[{"role": "user", "content": MESSAGE}]))
