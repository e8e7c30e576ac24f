"""What every other package shares: results, errors, messages, log records and spans."""
