import json
import runpy

import pytest

import handrail
from handrail.models import Local
from tests import support
from tests.support import ROOT

pytestmark = pytest.mark.outside

SMALL, MEDIUM = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))


def test_run_answers_by_calling_multiply(one_thread):
    box = runpy.run_path(str(ROOT / "examples" / "multiply.py"))["box"]
    result = handrail.run(Local(MEDIUM, max_tokens=64), "what is 6 times 7", box, max_steps=3)
    assert "42" in result.unwrap()
    _, asked, told, _ = result.transcript.messages
    assert [(c.name, json.loads(c.arguments)) for c in asked.calls] == [
        ("multiply", {"a": 6, "b": 7})
    ]
    assert json.loads(told.content) == {"value": 42}


def test_the_example_ticket_with_no_network():
    done = support.handrail(
        *("ask", "--model", f"local:{SMALL}", "--schema", "examples/ticket.json"),
        stdin=(ROOT / "examples" / "email.txt").read_bytes(),
        env={"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        timeout=600,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["data"]["customer"] == "Jane Doe"
