"""Open models' markup for reasoning and tool calls, in `parse`, in streams and in `run`."""

import pytest

import handrail
from handrail import Call, Contract, Reply, Toolbox, Value, parse
from handrail._json.markup import FAMILIES
from handrail.testing import Scripted
from tests.reading.agreement import assert_streaming_agrees
from tests.support import faults

FLOORS = Contract({"floors": "int"})
DRAFT, ANSWER = 'Perhaps {"floors": 3}. No.', '{"floors": 4}'
# Each is what comes before the reasoning, between it and the answer, and after the answer.
REASONING = [
    ("<think>", "</think>", "<|im_end|>"),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    ("<unused94>thought\n", "<unused95>", "<end_of_turn>"),
    ("<think>", "</think>\n<|begin_of_box|>", "<|end_of_box|>"),
    ("analysisWe count. ", "assistantfinal", ""),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    (
        "<|start|>assistant<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>",
        "<|end|>",
    ),
]
ARGUMENTS = '{"floors": 3}'
CALLS = [
    '<tool_call>\n{"name": "stock", "arguments": %s}\n</tool_call>',
    "I will check.\n<function=stock>%s</function>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>stock\n```json\n%s\n```",
    '<｜DSML｜invoke name="stock"><｜DSML｜parameter name="a">%s',
    "[TOOL_CALLS]stock[ARGS]%s",
    '[TOOL_CALLS][{"name": "stock", "arguments": %s}]',
    "<|python_tag|>%s<|eom_id|>",
    "<|tool_call>call:stock%s<tool_call|>",
    "```tool_code\nstock(%s)\n```",
    "<|channel|>commentary to=functions.stock <|constrain|>json<|message|>%s<|call|>",
    "analysisWe need it.assistantcommentary to=functions.stock json%s",
    "<tool_call>stock\n<arg_key>a</arg_key>\n<arg_value>%s</arg_value>",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.stock:0<|tool_call_argument_begin|>%s",
    "<think>Look it up.</think>See [the list <tool_call>%s",
]


def read(text, contract=FLOORS):
    result = contract.parse(text)
    for size in (1, 2, 7, 1000):
        assert_streaming_agrees(text, size, contract, result)
    return result


def streamed(text, size):
    """The values that a stream of `text` ever gives."""
    reader = FLOORS.reader()
    events = [e for at in range(0, len(text), size) for e in reader.feed(text[at : at + size])]
    return [event.value for event in events if isinstance(event, Value)]


def run(*replies, **options):
    """The result, the calls that ran, and what the model was told after its first reply."""
    ran, box, model = [], Toolbox(), Scripted(replies)
    box.tool(lambda args: ran.append(args), name="stock", input={"sku": "str"})
    result = handrail.run(model, "Go.", box, max_steps=len(replies), **options)
    return result, ran, model.requests[1].messages[-1].content if model.requests[1:] else None


@pytest.mark.parametrize(("start", "middle", "end"), REASONING)
def test_the_answer_after_reasoning_is_read(start, middle, end):
    for opening in (start, ""):
        result = read(opening + DRAFT + middle + ANSWER + end)
        assert (result.data, result.meta.repairs) == ({"floors": 4}, ("reasoning",))
        assert parse(f"{opening}3?{middle}4{end}", int).data == 4
        assert run(f"{opening}{DRAFT}{middle}Four.{end}")[0].data == "Four."


@pytest.mark.parametrize(("start", "middle", "end"), REASONING)
def test_a_draft_is_never_the_answer(start, middle, end):
    assert faults(read(start + DRAFT)) == [((), "truncated")]
    assert faults(read(start + DRAFT + middle + "It does not say." + end)) == [((), "no_json")]
    assert not streamed(start + DRAFT + middle, 1) + streamed(start + DRAFT + middle, 5)
    for unfinished in (start + DRAFT, start + DRAFT + middle + end):
        assert not run(unfinished)[0]
        assert run(unfinished, "Four.")[0].data == "Four."


@pytest.mark.parametrize("call", [call % ARGUMENTS for call in CALLS])
def test_a_call_written_as_text_is_not_run_and_is_not_the_answer(call):
    assert "written as text" in read(call).error.message
    assert not streamed(call, 1) + streamed(call, 6)
    assert handrail.ask(Scripted([call, ANSWER]), "Go.", FLOORS).data == {"floors": 4}
    with handrail.stream(Scripted([call, ANSWER]), "Go.", FLOORS) as events:
        assert events.result.data == {"floors": 4}
    real = Reply(calls=(Call("1", "stock", {"sku": "A1"}),))
    for output, answer in ((str, ANSWER), (FLOORS, {"floors": 4})):
        result, ran, told = run(call, real, ANSWER, output=output)
        assert (result.data, ran) == (answer, [{"sku": "A1"}])
        assert "written as text" in told


@pytest.mark.parametrize(
    "call",
    [
        '{"name": "stock", "parameters": {"sku": "A1"}}',
        '```json\n{"name": "stock", "arguments": {"sku": "A1"}}\n```',
        '</think>[{"type": "function", "function": {"name": "stock", "arguments": "{}"}}]',
        '{"name": "functions.stock", "parameters": {}}; {"name": "stock", "parameters": {}}',
        '[stock(sku="A1")]',
        'stock{"sku": "A1"}',
    ],
)
def test_a_bare_call_counts_only_if_it_names_an_offered_tool(call):
    for output in (str, Contract.from_schema(True)):
        result, ran, _ = run(call, output=output)
        assert "written as text" in result.error.message and not ran
    assert run(call.replace("stock", "other"))[0].success


def test_a_contract_may_ask_for_the_shape_of_a_call():
    shape = Contract({"properties": {"name": {}, "arguments": {}}, "required": ["name"]})
    call = '{"name": "stock", "arguments": {}}'
    assert read(f"<tool_call>{call}</tool_call>", shape).data == {"name": "stock", "arguments": {}}
    result, ran, _ = run(call, output=shape)
    assert result.success and not ran


def test_a_call_in_a_draft_is_void():
    assert read(f"Maybe <tool_call>{ARGUMENTS}? No.</think>{ANSWER}").data == {"floors": 4}
    assert run("Maybe <tool_call>? No.</think>Four.")[0].data == "Four."


def test_markup_left_on_a_real_calls_arguments_is_prose():
    assert run(Reply(calls=(Call("1", "stock", '{"sku": "A"}</tool_call>'),)), "Done.")[1]


MARKERS = sorted(
    {
        marker
        for family in FAMILIES.values()
        for start, ends in [*family.reasoning.items(), ("<think>", family.calls + family.framing)]
        for marker in (start, *ends)
    }
)


@pytest.mark.parametrize("marker", MARKERS)
def test_quoted_markup_stays_data(marker):
    text = f'{{"note": "a {marker} b",}}'
    assert read(text, Contract({"note": "str"})).data == {"note": f"a {marker} b"}
    assert run(text)[0].data == text
    if "`" not in marker:
        for quoted in (f"It is:\n```\n{marker}\n```\n", f"It is `{marker}` here. "):
            assert read(quoted + ANSWER).data == read(f"{ANSWER} {quoted}").data == {"floors": 4}
            assert run(quoted)[0].data == quoted


@pytest.mark.parametrize("text", ['{"a": "one\n</think> two"}', "{'a': 'the <tool_call> tag'}"])
def test_markup_in_a_loosely_written_string_stays_data(text):
    assert run(text)[0].data == text


def test_inline_code_quotes_all_that_is_in_it_if_it_closes():
    text = "Qwen writes `<think>…</think>` and `<tool_call>{}</tool_call>`."
    assert run(text)[0].data == text
    assert not read(f"`<think>{DRAFT}")


def test_a_fence_does_not_make_a_draft_the_answer():
    assert not read(f"```\n<think>{DRAFT}</think>\n```")
    assert not parse(f"```json\n{ARGUMENTS}\nNo.</think>It does not say.", FLOORS)
    assert (
        parse(f"```json\n{ARGUMENTS}\n</think>\n```json\n{ANSWER}\n```", FLOORS).data["floors"] == 4
    )


@pytest.mark.parametrize("empty", ["", " \n", "<|im_end|>"])
def test_a_turn_with_neither_text_nor_calls_is_no_success(empty):
    assert run(empty)[0].error.category == "output_validation"
    result, _, told = run(empty, "Four.")
    assert result.data == "Four." and "no text" in told


def test_no_marker_is_the_start_of_another():
    assert not [(a, b) for a in MARKERS for b in MARKERS if a != b and b.startswith(a)]


@pytest.mark.parametrize(
    "text",
    [
        "The </think> tag ends reasoning.",
        "Use <think> and </think> tags.",
        "Wrap it in <think>...</think> tags.",
        'Strip "</think>" first.',
        "text.split('</think>')[-1]",
        're.sub(r"<think>.*?</think>", "", reply)',
        "Use ``<think>`` here",
        "The token <|im_end|> ends a turn.",
        "Usage: tool [OPTIONS] [ARGS]...",
        "<review><reasoning>It is tall.</reasoning><floors>4</floors></review>",
    ],
)
def test_a_marker_that_a_text_answer_only_mentions_is_kept(text):
    result = run(text)[0]
    assert (result.data, result.meta.repairs) == (text, ())
    assert run(f"<think>Hmm.</think>\n\n{text}")[0].data == text


@pytest.mark.parametrize("gap", ["</think>", "\n</think>\n\n", " </think> ", "</think>\n</think>"])
def test_a_lone_closing_tag_between_sentences_ends_a_draft(gap):
    assert run(f"Perhaps three.{gap}Four.")[0].data == "Four."


@pytest.mark.parametrize(
    "text",
    [
        "Reasoning ends with </think>",
        "so it is 3 </think> It is 4.",
        "</think> closes the block.",
        "<think>Hmm.</think>The tag is:\n</think>\nThat is all.",
    ],
)
def test_a_tag_that_may_be_markup_or_text_is_asked_about(text):
    assert faults(run(text)[0]) == [((), "ambiguous")]
    result, _, told = run(text, "Four.")
    assert result.data == "Four." and "backticks" in told


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("answer", [ANSWER, f"```json\n{ANSWER}\n```"])
def test_in_a_stream_a_fence_that_never_closes_quotes_nothing(answer, size):
    text = f'```json\n{{"floors": 3}}\nNo.</think>\n{answer}'
    assert read(text).data == {"floors": 4}
    assert streamed(text, size)[-1] == {"floors": 4}
    call = f"```\n<tool_call>{answer}"
    assert not read(call) and not streamed(call, size)
