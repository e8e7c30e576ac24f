"""Stand-ins for a model, for your tests and ours."""

from handrail.testing._recording import Recorder, Replayer
from handrail.testing._scripted import Scripted

__all__ = ["Recorder", "Replayer", "Scripted"]
