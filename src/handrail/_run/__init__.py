"""The bounded agent loop: a model calls tools until it gives an answer."""
