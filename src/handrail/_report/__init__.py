"""Summarizes log records and batch outputs.

`reading` turns lines into outcomes, `summary` adds them up, and `terminal` or `page` shows that.
"""
