"""Another program's MCP server: reaching it, and deciding which of its tools may be used."""
