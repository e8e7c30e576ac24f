"""Only the reading of a reply that has arrived: no client, no request and no re-ask."""

from collections import deque

import instructor
from openai.types.chat import ChatCompletion


def parser(model):
    """In `MD_JSON`, its mode for a model that may write more than the JSON."""
    schema = instructor.openai_schema(model)
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"}}
    completion = ChatCompletion(
        id="1", choices=[choice], created=0, model="none", object="chat.completion"
    )
    message = completion.choices[0].message

    def parse(text):
        message.content = text
        # `strict` is on by default in `create`.
        return schema.from_response(completion, mode=instructor.Mode.MD_JSON, strict=True)

    return parse


def streamer(model):
    partial = instructor.Partial[model]
    return lambda chunks: deque(partial.model_from_chunks(chunks), maxlen=1)[0].model_dump()


def finder(unchanged=False):
    """`CitationMixin` drops a quote that it cannot find, and replaces one that it finds.

    It has no setting. `unchanged` is a check that a caller can add.
    """

    def find(text, kind, value):
        reply, context = {"substring_quotes": [value]}, {"context": text}
        quotes = instructor.CitationMixin.model_validate(reply, context=context).substring_quotes
        return quotes[0] if quotes and (quotes == [value] or not unchanged) else None

    return find
