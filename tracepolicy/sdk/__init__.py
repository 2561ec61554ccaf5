"""This package runs inside the agent: it records calls, applies the guard, and adapts both to frameworks and pytest.

Nothing here loads the engine until a `Guard` is made for a policy file. Users import these names from `tracepolicy`
itself. The modules `pydantic_ai`, `langgraph`, `openai_agents` and `mcp` are public too.
"""
