"""These modules split input of any size into parts that each hold whole episodes and fit in memory.

`inputs` reads the traces and makes the parts, and `runner` judges them. A weight is an estimate, in bytes, of the
memory that judging some rows takes.
"""
