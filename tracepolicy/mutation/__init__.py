"""Mutation testing: plant one fault at a time in a policy, and see whether its cases or some traces would notice."""
