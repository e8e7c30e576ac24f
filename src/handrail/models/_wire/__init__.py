"""The JSON that each API takes and gives. Nothing here does I/O or imports an SDK."""
