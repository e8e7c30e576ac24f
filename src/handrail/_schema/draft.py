"""How the drafts of JSON Schema differ."""

# Draft 4 is the last in which 6.0 is no integer, and a schema may embed another draft.
WHOLE_NUMBER = {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"}
