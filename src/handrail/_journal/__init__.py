"""The journal: claims on keys and requests for approval, in SQLite or PostgreSQL."""
