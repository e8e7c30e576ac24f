"""Finds a reply's values in the text that they were taken from.

`fields` decides which values are checked, and `source` looks each one up. The other modules index
the source, once for each kind of value. Only a contract with a grounded field loads this package.
"""
