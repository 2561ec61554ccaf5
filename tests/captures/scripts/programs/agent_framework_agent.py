"""This program runs an agent of Microsoft Agent Framework, which traces itself."""

import asyncio

from agent_framework import Agent, AgentSession, tool
from agent_framework.openai import OpenAIChatCompletionClient
from shop import MODEL, TEXTS, TOOLS, Outcome, start_tracing

start_tracing()
client = OpenAIChatCompletionClient(model=MODEL)
agent = Agent(client, TEXTS["instructions"], name="support", tools=[tool(each) for each in TOOLS])


async def main():
    session = AgentSession(session_id="conv-1")
    response = await agent.run(TEXTS["request"], session=session, options={"response_format": Outcome})
    assert isinstance(response.value, Outcome)


asyncio.run(main())
