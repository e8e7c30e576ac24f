"""A Hugging Face chat model that runs in this process. Only `model.py` loads without the extra."""

from handrail.models._local.model import Local

__all__ = ["Local"]
