"""This package does mutation testing: it breaks a policy in one place at a time, and sees whether tests notice.

A mutant is the policy with one fault. A case or a trace kills it if the findings differ from the policy's. A probe is a
generated case that kills a mutant which survived.
"""
