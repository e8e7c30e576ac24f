"""Connects to another program's MCP server, and decides which of its tools may be used."""
