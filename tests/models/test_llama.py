"""A real model, behind a real `llama-server`. `scripts/outside/llama.sh` installs both."""

import socket
import subprocess
import time
from typing import Literal

import httpx2
import pytest
from pydantic import BaseModel, Field

from handrail import Call, Delta, Message, Toolbox, models, parse
from tests.asking import ask, run, run_stream, stream
from tests.support import OUTSIDE

pytestmark = pytest.mark.outside


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=150)


EXAMPLES = [
    {"role": "user", "content": "Bob is 20 years old."},
    {"role": "assistant", "content": '{"name": "Bob", "age": 20}'},
    {"role": "user", "content": "Eve is 51 years old."},
    {"role": "assistant", "content": '{"name": "Eve", "age": 51}'},
    {"role": "user", "content": "Ada is 36 years old."},
]


def is_up(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="module")
def url():
    program, weights = OUTSIDE / "llama" / "bin" / "llama-server", OUTSIDE / "smollm2-135m.gguf"
    assert program.exists() and weights.exists(), "run scripts/outside/llama.sh"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"--host 127.0.0.1 --port {port} --ctx-size 2048 --threads 1 --temp 0 --offline"
    server = subprocess.Popen(
        [program, "--model", weights, *command.split()], stderr=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + 120
        while not is_up(f"http://127.0.0.1:{port}"):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(params=["chat", "responses", "anthropic"])
def model(request, url):
    if request.param == "chat":
        return models.OpenAIChat("smollm2", base_url=f"{url}/v1", max_tokens=48)
    if request.param == "responses":
        return models.OpenAI("smollm2", base_url=f"{url}/v1", max_output_tokens=48)
    return models.Anthropic("smollm2", base_url=url, max_tokens=48)


def test_ask(model, is_async):
    result = ask(is_async, model, EXAMPLES, Person)
    assert result.data == Person(name="Ada", age=36)
    assert result.meta.usage.input_tokens > 0 < result.meta.usage.output_tokens


def test_stream(model, is_async):
    seen, _, result = stream(is_async, model, EXAMPLES, Person)
    assert result.data == Person(name="Ada", age=36)
    assert "".join(event.text for event in seen if isinstance(event, Delta)) == "Ada"


def test_a_streamed_run(model, is_async):
    box = Toolbox()
    box.tool(lambda: "sunny", name="weather", idempotent=True)
    history = [*EXAMPLES[:-1], "Ada is 36 years old."]
    seen, running = run_stream(is_async, model, history, box, max_steps=1)
    assert len(seen) > 3 and "".join(event.text for event in seen) == running.result.data
    assert running.result.meta.usage_by_model["smollm2"].output_tokens > 3
    _, left = run_stream(is_async, model, history, box, until=lambda *_: True)
    assert left.result.error.category == "cancelled"


def test_a_reply_is_checked_and_asked_again_whatever_the_server_enforces(model):
    spec = {
        "type": "object",
        "properties": {"name": {"type": "string", "not": {}}},
        "required": ["name"],
    }
    result = ask(False, model, EXAMPLES, spec, attempts=2)
    assert (result.error.category, result.meta.usage.requests) == ("output_validation", 2)
    assert not parse(result.raw, spec)


def test_the_server_enforces_a_wrapped_schema_and_it_is_undone(url):
    class Weather(BaseModel):
        sky: Literal["clear", "cloudy"]
        windy: bool = False

    model = models.OpenAIChat("smollm2", base_url=f"{url}/v1", max_tokens=64)
    result = ask(False, model, "The sky is clear.", tuple[Weather], attempts=1)
    assert isinstance(result.unwrap()[0], Weather)
    assert '"value"' in result.transcript[-1].turn["messages"][0]["content"]


def test_a_prompt_past_the_context_is_too_large_and_is_not_retried(model):
    result = ask(False, model, "word " * 5000, Person)
    assert (result.exception.reason, result.meta.usage.requests) == ("too_large", 1)


def test_the_server_takes_an_untidy_history(model, is_async):
    call = Call("look:0", "look", {})
    answered = [Message("assistant", calls=(call,)), Message("tool", "", call_id=call.id)]
    stray, empty = Message("tool", "stray", call_id="gone"), Message("assistant")
    history = [stray, "Look.", *answered, *answered, empty, *EXAMPLES]
    result = run(is_async, model, history, Toolbox(), output=Person)
    assert result.data == Person(name="Ada", age=36)
