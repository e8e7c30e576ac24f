"""Worker processes for tools with `isolation="process"`."""
