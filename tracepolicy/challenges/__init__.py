"""This package derives challenges from a policy and an ordinary run, and decides what happens to a call under one.

`records`, `runs`, `results` and `samples` apply a challenge, and work in the light install. The other modules derive
challenges, and need the engine.
"""
