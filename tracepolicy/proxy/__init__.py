"""This package stands between an MCP client and its server, and guards and records each tool call.

It works on JSON-RPC itself, so it needs no MCP library and suits any version of the protocol. `stdio` and `http` move
bytes, `relay` follows one connection's messages, and `admission` asks the SDK's guard about each call.
"""
