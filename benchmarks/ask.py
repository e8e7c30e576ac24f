"""`ask` against the SDK's call alone, and the share of real schemas that each provider takes."""

import json
import sys
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))

import httpx2  # noqa: E402
from peers.work import REPLIES, Order  # noqa: E402
from timing import best_times, report  # noqa: E402

import handrail  # noqa: E402
from handrail import models  # noqa: E402
from handrail._dialects.export import export  # noqa: E402
from handrail.models._wire.providers import wire_of  # noqa: E402
from tests.models.providers import CLASSES, Says, body, sdk_client  # noqa: E402

PROMPT = "Extract the order."


def bare_call(provider, client, sent):
    """The SDK's own call, with the request that handrail made."""
    if provider == "gemini":
        schema = sent["generationConfig"]["responseJsonSchema"]
        config = {"response_mime_type": "application/json", "response_json_schema": schema}
        return partial(client.models.generate_content, model="m", contents=PROMPT, config=config)
    if provider == "anthropic":
        return partial(client.messages.create, **sent)
    resource = client.responses if provider == "openai" else client.chat.completions
    return partial(resource.create, **sent)


def overhead():
    for provider, name in CLASSES.items():
        text, latest = body(provider, Says(REPLIES["clean"])), {}

        def answer(request, text=text, latest=latest):
            latest["request"] = request
            return httpx2.Response(200, text=text, headers={"content-type": "application/json"})

        client = sdk_client(provider, answer)
        ours = partial(handrail.ask, getattr(models, name)("m", client=client), PROMPT, Order)
        ours().unwrap()
        bare = bare_call(provider, client, json.loads(latest["request"].content))
        times = best_times({"ours": ours, "bare": bare}, round_seconds=0.03)
        report(f"ask / SDK alone, {provider}", times["ours"], times["bare"], 1.2)


def dialects():
    for name in ("real_schemas.jsonl", "bench_schemas.jsonl"):
        with open(ROOT.parent / "shared" / "data" / name, encoding="utf-8") as file:
            written = [json.loads(line)["schema"] for line in file]
        schemas = [handrail.Contract.from_schema(schema).schema for schema in written]
        for provider in ("openai", "anthropic", "gemini"):
            strict = sum(export(schema, wire_of(provider).dialect).strict for schema in schemas)
            share = f"{strict} of {len(schemas)} ({strict / len(schemas):.0%})"
            print(f"{name}, {provider}: {share} go strict")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, dialects)}
    for part in sys.argv[1:] or parts:
        parts[part]()
