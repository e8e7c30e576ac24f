"""From text to JSON values, knowing nothing of schemas.

`compiled` reads well-formed text. Everything else goes to one resumable reader: `scanner` finds
documents in prose, `parser` reads each, and `strings` decides what backslashes mean.
"""
