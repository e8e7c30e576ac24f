"""JSON Schema, with no knowledge of contracts: navigation, validation and error messages."""
