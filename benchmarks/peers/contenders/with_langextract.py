"""Only what `extract` does with a reply that has arrived: resolve it, and align it."""

import json

from langextract.resolver import Resolver


def finder(**resolver_params):
    """An extraction is grounded if it has a `char_interval`, as LangExtract's README says."""
    resolver = Resolver()

    def find(text, kind, value):
        reply = json.dumps({"extractions": [{kind: value}]})
        extractions = resolver.resolve(f"```json\n{reply}\n```")
        (extraction,) = resolver.align(extractions, text, 0, 0, **resolver_params)
        span = extraction.char_interval
        return span and text[span.start_pos : span.end_pos]

    return find
