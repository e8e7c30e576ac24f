"""Turns text into JSON values, and knows nothing of schemas.

`fast` reads well-formed text with compiled code. Everything else goes to one resumable reader:
`scanner` finds the documents in prose, `parser` reads each, and `strings` decides what backslashes
mean.
"""
