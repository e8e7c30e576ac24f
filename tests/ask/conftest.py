from tests.models.conftest import is_async

__all__ = ["is_async"]
