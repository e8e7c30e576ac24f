"""Stand-ins for a model, for your tests and ours."""

from handrail.testing._scripted import Scripted

__all__ = ["Scripted"]
