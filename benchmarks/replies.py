"""How many of the real replies in `model_replies.jsonl` are read, and why the rest are refused."""

import json
from collections import Counter
from pathlib import Path

import handrail

REPLIES = Path(__file__).resolve().parents[2] / "shared" / "data" / "model_replies.jsonl"
# The first of these that is in a fault's message names the reason.
REASONS = {
    "cut off": "Cut off",
    "backslash": "Backslashes with two readings",
    "a comma or a closing bracket": "A quote or bracket out of place",
    "not valid JSON": "Other broken syntax",
    "no JSON": "No JSON outside reasoning",
    "more than one": "Two different answers",
    "": "Breaks the schema",
}


def outcome(row):
    result = handrail.parse(row["reply"], row["schema"])
    if result:
        return "Read, with repairs" if result.meta.repairs else "Read as plain JSON"
    return next(why for words, why in REASONS.items() if words in result.error.faults[0].message)


if __name__ == "__main__":
    with REPLIES.open(encoding="utf-8") as file:
        counts = Counter(outcome(json.loads(line)) for line in file)
    for name, count in counts.most_common():
        print(f"{count:5}  {name}")
    print(f"{counts.total():5}  in all")
