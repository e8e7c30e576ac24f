"""Contracts: a spec becomes one JSON Schema, which is both advertised and enforced."""
