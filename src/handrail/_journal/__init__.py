"""The journal: claims, requests for approval, conversations and decisions, in SQL.

`journal.py` holds the public class, and `store.py` holds the transactions of a tool call. Both are
built on the other modules, which each manage one table.
"""
