"""Waiting, threads, deadlines and backoff, shared by tool calls and model requests."""
