import pytest

from tests.models.providers import PROVIDERS


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE"):
        for variable in (
            "API_KEY",
            "BASE_URL",
            "AUTH_TOKEN",
            "GENAI_USE_VERTEXAI",
            "GENAI_USE_ENTERPRISE",
        ):
            monkeypatch.delenv(f"{vendor}_{variable}", raising=False)
