"""The journal: claims, requests for approval, conversations and decisions, in SQL.

`journal.py` holds the public class, and `store.py` holds the transactions of a tool call. Both are
built on the other modules, most of which manage one table. `records.py` defines what a reader of
the journal gets, and `listing.py` finds those records.

In this package, a `holder` is the random id that marks the rows which one call owns.
"""
