"""Faults from public reports and providers' documentation, through the real SDKs."""

import json
from base64 import b64encode
from typing import Annotated

import anthropic
import httpx2
import openai
import pytest
from google import genai
from google.auth import credentials, exceptions
from pydantic import Field
from typing_extensions import TypedDict

import handrail
from handrail import Call, Message, Reply, Toolbox, Transcript, Usage
from handrail._core.messages import answer_to
from handrail._core.prices import price_of
from handrail.models import Anthropic, Gemini, OpenAIChat
from handrail.testing import Scripted
from tests.models.providers import Mock, Says, _event, body, sse

COUNT, FOUR = {"count": "int"}, '{"count": 4}'
PNG = b64encode(b"\x89PNG\r\n\x1a\n" + bytes(3000)).decode()
PROSE = "The quick brown fox jumps over the lazy dog, and then it sleeps. " * 600


class Lines(TypedDict):
    lines: list[int]


def chat(finish="stop", usage=None, **message):
    choice = {"index": 0, "finish_reason": finish, "message": message}
    return httpx2.Response(200, json={"choices": [choice], "usage": usage})


def test_commentary_is_sent_back_and_is_no_answer():
    content = [{"type": "output_text", "text": '{"count": 0}'}]
    said = {"type": "message", "role": "assistant", "phase": "commentary", "content": content}
    response = {"status": "completed", "output": [said]}
    mock = Mock("openai", [httpx2.Response(200, json=response), FOUR])
    assert mock.ask("How many?", COUNT, attempts=1).data == {"count": 4}
    assert mock.history()[-1] == said
    streamed = sse(_event({"type": "response.completed", "response": response}))
    _, snapshots, result = Mock("openai", [streamed, FOUR]).stream("How many?", COUNT)
    assert result.data == {"count": 4} and {"count": 0} not in snapshots
    mock = Mock("openai", [httpx2.Response(200, json=response), "Four."])
    assert handrail.run(mock.model, "How many?", Toolbox()).data == "Four."


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_an_answer_filed_as_reasoning(field):
    result = Mock("openai-chat", [chat(**{field: '{"value": [4]}'})]).ask("Which?", list[int])
    assert (result.data, result.meta.repairs) == ([4], ("answer_in_reasoning",))


@pytest.mark.parametrize(
    ("thought", "finish", "strict"),
    [
        (f"Perhaps {FOUR}", "stop", True),
        (FOUR + FOUR, "stop", True),
        (FOUR, "length", True),
        (FOUR, "stop", False),
    ],
)
def test_other_reasoning_is_no_answer(thought, finish, strict):
    mock = Mock("openai-chat", [chat(finish, reasoning=thought)], strict=strict)
    assert not mock.ask("How many?", COUNT, attempts=1)


@pytest.mark.parametrize("written", ['{"city": "Oslo"}}', "{'city': 'Oslo',}", '{{"city":"Oslo"}}'])
@pytest.mark.parametrize("first", ["openai", "openai-chat"])
def test_a_repaired_call_keeps_its_arguments(provider, first, written):
    box = Toolbox()

    @box.tool
    def weather(city: str) -> str:
        return "Sunny."

    mock = Mock(first, [Says(calls=[("1", "weather", written)]), "Sunny."])
    transcript = handrail.run(mock.model, "Weather?", box).transcript
    other = Mock(provider, [FOUR])
    other.ask([*transcript.messages, "How many?"], COUNT)
    for history in (mock.history(), other.history()):
        assert '{"city": "Oslo"}' in json.dumps(history).replace("\\", "")


@pytest.mark.parametrize("streams", [False, True])
def test_a_cut_off_list_is_not_answered_with_less(provider, streams):
    wrap = '{"value": %s}' if provider.startswith("openai") else "%s"
    cut = Says((wrap % "[1, 2, 3, 4, 5]").partition(" 5")[0], finish="length")
    mock = Mock(provider, [cut, wrap % "[1, 2]", wrap % "[1, 2, 3, 4, 5]"])
    result = mock.stream("List.", list[int])[2] if streams else mock.ask("List.", list[int])
    assert (result.data, result.meta.attempts) == ([1, 2, 3, 4, 5], 3)
    assert "only 2 of the 4 items" in json.dumps(mock.history()) and "short" not in str(mock.sent)


@pytest.mark.parametrize(
    ("spec", "cut", "fewer", "enough"),
    [
        (Annotated[list[int], Field(max_length=2)], "[1, 1, 1, 1, ", "[1]", "[1, 2]"),
        (Lines, '{"Found": {"lines": [1, 2, ', '{"lines": [1]}', '{"lines": [1, 2]}'),
        (Lines, '{"Lines": [1, 2], "Sum": 3, ', "{}", '{"lines": [1, 2]}'),
        (list[int], "See [1]. Here: [1, 2, 3, ", "[1, 2]", "[1, 2, 3]"),
        (list[int], "[1, 02, 3, ..., 4, ", "[1, 2, 3]", "[1, 2, 3, 4]"),
        (list[str], '["a", "b", "a 24" screen, new", "c', '["a"]', '["a", "b", "c", "d"]'),
        (list[list], '[["24" wide"], [], [], ', "[[], []]", '[["24"], [], []]'),
        (list[int], "[100,200,300,", "[100, 200]", "[100, 200, 300]"),
        (list[int], "[1,250, 2,300, 3,100, ", "[1250, 2300]", "[1250, 2300, 3100]"),
        (Lines, '{"sum": 1 + 2, "lines": [1, 2, // 9,\n', '{"lines": [1]}', '{"lines": [1, 2]}'),
        (list[int], "Try [1, x, 3, 4, 5, </think>[1, x, 2, ", "[1]", "[1, 2]"),
        *(
            (list[dict[str, int]], f'[{{"a": 1}}, {bad}, {{"a": 3}}, ', json.dumps(two), three)
            for two, three in [([{"a": 1}] * 2, json.dumps([{"a": 1}] * 3))]
            for bad in ('{"a": 2', '"a": 2}', '{"a": 2}}', '{"a": NaN}', '{"a" 2}', '{"a": 2 * 4}')
        ),
        (list[list[int]], "[[1, 2, 3, ", "[[1], [2]]", "[[1], [2, 3]]"),
        (dict[str, int], '```json\n{"a": 1, "b": 2, "c', '{"a": 1}', '{"x": 1, "y": 2}'),
        (list[str], '<think>["a", "b", "c"]</think>["a", "b', '["a"]', '["a", "b"]'),
    ],
)
def test_items_are_counted_wherever_they_are_also_in_a_resumed_run(spec, cut, fewer, enough):
    assert handrail.ask(Scripted([cut, fewer, enough]), "List.", spec).data == json.loads(enough)
    stopped = handrail.run(Scripted([Reply(cut, finish="length")] * 2), "?", Toolbox(), output=spec)
    saved = Transcript.from_json(stopped.transcript.to_json())
    resumed = handrail.run(Scripted([fewer, enough]), saved, Toolbox(), output=spec)
    assert resumed.data == json.loads(enough)


@pytest.mark.parametrize(
    ("items", "count"),
    [
        ('"He said "yes", "no", and left","b"', 2),
        ('"He said "yes", "no", "maybe" then","b"', 2),
        ('"say "a", "b", "c", "d", "e" now"', 1),
        ('"sizes 24", 27", 30" wide", "b"', 2),
        ('"see "a", [1], [2] too", "b"', 2),
        ('"a" + "b", "c" + "d"', 2),
        ("1/2, 3/4, 1/8", 3),
        ("1,250.00, 2,300.50, 3,100.00", 3),
        ("1,250,000 EUR, 2,5 EUR", 2),
    ],
)
def test_a_malformed_reply_never_counts_for_more_items_than_it_has(items, count):
    text, answer = f'{{"xs":[{items}]', {"xs": [0] * count}
    for end in range(text.index(", ") + 2, len(text) + 1):
        model = Scripted([Reply(text[:end], finish="length"), json.dumps(answer)])
        assert handrail.ask(model, "List.", dict[str, list]).data == answer, text[:end]


@pytest.mark.parametrize(
    ("prompt", "usage", "is_cut"),
    [
        (PROSE, {"prompt_tokens": 4096}, True),
        ("今天的天气很好，我们去公园散步。" * 1500, {"prompt_tokens": 4096}, True),
        (PROSE, {"prompt_tokens": 9000}, False),
        (PROSE, {"prompt_tokens": 500, "prompt_tokens_details": {"cached_tokens": 8500}}, False),
        (PROSE, {"prompt_tokens": 0}, False),
        (" " * 50_000 + "-" * 50_000, {"prompt_tokens": 1500}, False),
        ("यह हिन्दी का वाक्य है " * 1000, {"prompt_tokens": 5000}, False),
    ],
    ids=range(7),
)
def test_a_prompt_that_the_server_cut_short_fails(prompt, usage, is_cut):
    result = Mock("openai-chat", [chat(usage=usage, content=FOUR)]).ask(prompt, COUNT)
    assert result.exception.reason == "too_large" if is_cut else result.success


def test_a_tools_image_is_sent_as_an_image_or_a_note(provider):
    box = Toolbox()

    @box.tool
    def chart() -> list[dict]:
        return [
            {"type": "text", "text": "Sales."},
            {"type": "image", "mimeType": "image/png", "data": PNG},
            {"type": "image", "mimeType": "image/tiff", "data": "dGlmZg=="},
            {"type": "audio", "mimeType": "audio/wav", "data": "d2F2ZQ=="},
        ]

    mock = Mock(provider, [Says(calls=[("1", "chart", "{}")]), "Done."])
    transcript = handrail.run(mock.model, "Plot.", box).transcript
    sent = json.dumps(mock.history()[-1])
    image = {
        "openai": f'"image_url": "data:image/png;base64,{PNG}"',
        "anthropic": f'"media_type": "image/png", "data": "{PNG}"',
        "gemini": f'"parts": [{{"inlineData": {{"mimeType": "image/png", "data": "{PNG}"',
    }.get(provider, "")
    assert image in sent and len(sent) - len(image) < 500
    assert "Sales." in sent and f"[{1 if image else 2} of the images" in sent
    assert "dGlmZg" not in sent and "d2F2ZQ" not in sent
    assert Transcript.from_json(transcript.to_json()) == transcript


def test_a_limit_shows_the_start_of_a_result_and_says_what_is_left_out():
    (box := Toolbox()).tool(lambda: "abcdef" * 1000, name="read", max_shown_chars=4)
    told = answer_to(Call("1", "read"), box.call("read")).content
    assert told == "abcd\n[5,996 of this result's 6,000 characters were left out.]"


class SignIn(credentials.Credentials):
    def __init__(self, token=None):
        super().__init__()
        self.token = token

    def refresh(self, request):
        raise exceptions.RefreshError("invalid_grant: secret-token")


def on_vertex(vendor, token, handler):
    http = httpx2.Client(transport=httpx2.MockTransport(handler))
    if vendor is Anthropic:
        place = {"project_id": "p", "region": "us-east5", "http_client": http}
        return Anthropic("m", client=anthropic.AnthropicVertex(credentials=SignIn(token), **place))
    place = {"project": "p", "location": "us-east5", "http_options": {"httpx_client": http}}
    return Gemini("m", client=genai.Client(vertexai=True, credentials=SignIn(token), **place))


@pytest.mark.parametrize("vendor", [Gemini, Anthropic])
def test_an_expired_sign_in_is_a_matter_of_credentials(vendor):
    model = on_vertex(vendor, None, lambda _: httpx2.Response(500))
    result = handrail.ask(model, "How many?", COUNT)
    assert result.exception.kind == "credentials" and "secret" not in result.error.message
    assert model.provider == "gcp.vertex_ai"


def test_vertex_gets_no_call_id_that_it_did_not_make():
    sent = []

    def handler(request):
        sent.append(request.content)
        return httpx2.Response(200, text=body("gemini", Says(FOUR)))

    call = Message("assistant", calls=(Call("c1", "count", "{}"),))
    history = ["Count.", call, Message("tool", "4", call_id="c1")]
    assert handrail.ask(on_vertex(Gemini, "token", handler), history, COUNT)
    assert b"functionResponse" in sent[0] and b'"id"' not in sent[0]


@pytest.mark.parametrize(
    ("name", "message", "meaning"),
    [
        ("throttlingException", "Too many tokens, please wait.", ("rate_limit", None)),
        ("internalServerException", "Oops.", ("transient", None)),
        ("modelStreamErrorException", "Oops.", ("transient", None)),
        ("modelTimeoutException", "Oops.", ("transient", None)),
        ("serviceUnavailableException", "Oops.", ("transient", None)),
        ("validationException", "Input is too long for requested model.", ("other", "too_large")),
        ("validationException", "Malformed.", ("other", None)),
    ],
)
def test_bedrocks_errors_inside_a_stream(name, message, meaning):
    """The SDK turns Bedrock's frame into this event."""
    event = _event({"type": "error", "error": {"type": name, "message": message}})
    error = Mock("anthropic", [sse(event)], max_retries=0).stream("?", COUNT)[2].exception
    assert (error.kind, error.reason) == meaning


def test_a_cloud_is_named_and_bedrock_has_prices():
    keys = {"aws_access_key": "k", "aws_secret_key": "k", "aws_region": "us-east-1"}
    azure = openai.AzureOpenAI(api_key="k", api_version="1", azure_endpoint="http://127.0.0.1:1")
    assert Anthropic("m", client=anthropic.AnthropicBedrock(**keys)).provider == "aws.bedrock"
    assert OpenAIChat("m", client=azure).provider == "azure.ai.openai"
    pytest.importorskip("genai_prices")
    name, usage = "anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(1000, 0, 1)
    assert price_of(f"us.{name}", usage) > price_of(f"global.{name}", usage) > 0


@pytest.mark.parametrize("cut", range(1, 24, 5))
def test_equal_items_of_a_cut_off_reply_all_count(cut):
    def answer(item, before=""):
        looping = Reply(f"[{before}{f'{item}, ' * 40}"[:-cut], finish="length")
        return handrail.ask(Scripted([looping, f"[{item}]"]), "List them.", list, attempts=2)

    assert answer('{"product": "candle"}').error.faults[0].kind == "truncated"
    assert not answer('{"product": "candle"}', before='{"product": "rug"}, 1, 2, ')
    assert not answer("0")
