"""Tools: look up, authorize, check the input, run safely, check the output."""
