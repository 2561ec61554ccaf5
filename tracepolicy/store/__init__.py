"""The store keeps what outlives a process: spans, findings, notifications, and the indexes that lead to them.

One process writes a data folder (`writer.Store`) while any number read it (`snapshot.Snapshot`). `schema` describes
the tables, and every statement on them is in this package. A function that takes a `database` opens no transaction, so
its caller decides what is committed together.
"""
