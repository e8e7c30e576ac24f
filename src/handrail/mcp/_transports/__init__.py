"""The ways that a client reaches a server: stdio, and HTTP with its tokens."""
