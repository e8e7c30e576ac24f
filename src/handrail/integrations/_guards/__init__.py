"""Guards, which put the tools that an agent already has through a toolbox's pipeline.

`guard.py` holds what the three frameworks' guards share, and is the place to start reading.
"""
