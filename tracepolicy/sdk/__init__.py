"""What runs inside the agent: recording, the guard's front, adapters and the pytest plugin.

Nothing here loads the engine until a `Guard` is made for a policy file. Users import these names from
`tracepolicy` itself. The modules `pydantic_ai`, `langgraph`, `openai_agents` and `mcp` are public too.
"""
