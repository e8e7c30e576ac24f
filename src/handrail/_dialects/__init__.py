"""Each provider's subset of JSON Schema: exporting to it, and undoing that in a reply."""
