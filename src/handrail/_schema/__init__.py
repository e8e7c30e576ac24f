"""JSON Schema: walking a schema, validating with it, and putting its errors into words."""
