import sys

import pytest

from handrail import DefinitionError
from handrail.models import Local


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(DefinitionError, match=r"pip install .*\[local\]"):
        Local()


@pytest.mark.parametrize(
    "options",
    [
        {"name": ""},
        {"name": None},
        {"max_tokens": 0},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"client": object()},
        {"client": (1, 2), "device": "cpu"},
    ],
)
def test_misuse_is_refused_before_anything_loads(options):
    with pytest.raises(DefinitionError, match="name|" + "|".join(options)):
        Local(**options)
