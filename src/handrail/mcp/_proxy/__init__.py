"""The proxy: tools go through a toolbox, and every other message is relayed as it is."""
