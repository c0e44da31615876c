"""From files and Documents to stored passages.

`files`, `rows` and `vectors` yield documents. `pipeline` checks, chunks, encodes and writes them.
"""
