"""The journal: claims, requests for approval, conversations and decisions, in SQL.

`journal.py` is what people use, and `store.py` holds the transactions of a tool call. Both are
built from the modules that each look after one table.
"""
