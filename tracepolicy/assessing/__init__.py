"""This package puts a policy's questions to a model, and saves its answers as records that rules can read.

Nothing else in tracepolicy calls a model, so findings stay a function of the records.
"""
