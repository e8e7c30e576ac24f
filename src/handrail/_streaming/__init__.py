"""Turns a reply into events as it arrives.

`reader` takes the chunks, `event_builder` turns the parser's steps into `events`, and `early_check`
says when a document can no longer be valid.
"""
