"""The transports on which `serve` and `proxy` listen for clients."""
