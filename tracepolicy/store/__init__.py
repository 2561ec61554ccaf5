"""What outlives a process: spans, findings, and the indexes that lead to them.

One process writes a data folder (`writer.Store`) while any number read it (`snapshot.Snapshot`).
"""
