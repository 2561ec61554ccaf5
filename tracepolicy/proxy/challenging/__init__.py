"""This package puts an agent in any language under challenges, through the proxies that stand before its servers.

`runner` starts the agent once for each challenge, and `folder` is where it and the proxies meet. In a proxy, `calls`
carries out the challenge, with `results` and `schemas` to keep each result one that the client will accept.
"""
