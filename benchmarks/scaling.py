"""How reading grows with the text: time for ten times as much, and memory at the size limit."""

import json
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import best_times, report

import handrail

LIST = {"type": "array", "items": {"type": ["object", "integer", "string"]}}
SHAPE = {"type": "object", "properties": {"a": LIST}, "required": ["a"]}
CONTRACT = handrail.Contract(SHAPE)
SCHEMAS = Path(__file__).resolve().parents[2] / "shared" / "data" / "real_schemas.jsonl"

# What opens a text, what is repeated to fill it, and what closes it.
TEXTS = {
    "clean": ('{"a": [', '{"n": 1.5, "s": "some text"}, ', "0]}"),
    "single quotes": ("{'a': [", "{'n': 1.5, 's': 'some text'}, ", "0]}"),
    "empty objects": ('{"a": [', "{},", "0]}"),
    "a fault in every item": ('{"a": [', "null,", "0]}"),
    "one escaped string": ("{'a': ['", r"a\n\u00e9 ", "']}"),
    "{]a": ("", "{]a", ""),
    "open brackets": ("", "[", ""),
    "open comments": ("{", "/*", ""),
    "line comments": ("{", "//\n", ""),
    "open quotes": ("", '{"', ""),
    "open tags": ("", "<think>", ""),
    "closing brackets": ('{"a": []}', "}", ""),
    "links": ("", "[a link] ", '{"a": []}'),
    "many small documents": ("", '{"b": 1} ', ""),
    "one document, repeated": ("", '{"a": [1]} ', ""),
    "backticks": ("", "`", ""),
    "blanks": ("{", " ", ""),
}
STREAMS = {
    "one long string": ('{"a": ["', "some words ", '"]}'),
    "many small values": TEXTS["clean"],
}

# Junk that repeats, as a looping model writes it. Each is an opening and a repeated unit.
LOOPS = [
    *(
        ("", unit)
        for unit in [
            "{]a",
            "{a",
            "{a}",
            "{]",
            "[]",
            "{}",
            "[1]",
            "]",
            "<",
            '[""x]',
            "{a:}",
            "[a[]]",
            "{/**/}",
            '["]"]',
        ]
    ),
    *(("", unit) for unit in (r'"{\"a"', "</think>", "{}{</think>", r'"[\n]', "{{a:1}")),
    *(('{"a": []}', unit) for unit in ("]", "{]", "[]", "{b:}", '{"a":[]}')),
    *(("[", unit) for unit in ("1,", "1\n", "[],", "'',", r'"\n",', r'"\d",', "/**/", "{a:1},")),
    ("{", "a:1,"),
    ('[""x', "[]"),
]
# A loop whose brackets cannot be paired into pieces.
TANGLED = r'][a:"{\"}'
# Junk in which no two pieces are alike.
COUNTS = ["[%d]", "{%x}", "{b:%d}"]
# Junk in which new pieces alternate with very short ones.
DENSE = ["[]{}[%d]", "{%x[][][][]}"]
# The same, where the short pieces are not well-formed.
DENSE_AND_BROKEN = ["{][}{%x}", "[1,][2,][%d]"]


def text_of(parts, size):
    start, middle, end = parts
    return start + middle * ((size - len(start) - len(end)) // len(middle)) + end


def counting(unit, size):
    return "".join(unit % n for n in range(size))[:size]


def tenfold(label, prepare):
    times = best_times({size: prepare(size) for size in (10_000, 100_000)}, rounds=9)
    report(label, times[100_000], times[10_000], 12)


def time():
    for name, parts in TEXTS.items():

        def prepare(size, parts=parts):
            text = text_of(parts, size)
            return lambda: CONTRACT.parse(text)

        tenfold(f"parse 100 KB / 10 KB, {name}", prepare)


def junk():
    """The slowest junk of each sort, under four contracts, against `json.loads` on valid JSON."""
    size = 200_000
    valid = text_of(("[", '{"n": 1.5, "s": "some text"}, ', "0]"), size)
    specs = (SHAPE, list[int], str, {"type": ["object", "array"]})
    contracts = [handrail.Contract(spec) for spec in specs]
    mixed = random.Random(0).choices(["[]", "{]", "{}", "[1]", "{a}", "[a]", " "], k=size)
    sorts = {
        "the usual loops": [text_of(("", unit, ""), size) for unit in ("{]a", "{a", "[]")],
        "a random mixture": ["".join(mixed)[:size]],
        "other loops": [text_of((start, unit, ""), size) for start, unit in LOOPS],
        "a tangled loop": [text_of(("", TANGLED, ""), size)],
        "no two alike": [counting(unit, size) for unit in COUNTS],
        "dense and new": [counting(unit, size) for unit in DENSE],
        "dense and broken": [counting(unit, size) for unit in DENSE_AND_BROKEN],
    }
    for sort, texts in sorts.items():
        parses = {(text, c): partial(c.parse, text) for text in texts for c in contracts}
        times = best_times(parses | {"loads": partial(json.loads, valid)}, rounds=3)
        text, _ = slowest = max(parses, key=times.get)
        report(f"junk, {sort}: {text[:14]!r}", times[slowest], times["loads"], 100)


def in_chunks(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def streaming():
    def read(chunks):
        reader = CONTRACT.reader()
        for chunk in chunks:
            reader.feed(chunk)
        reader.finish().unwrap()

    for name, parts in STREAMS.items():

        def prepare(size, parts=parts):
            chunks = in_chunks(text_of(parts, size))
            return lambda: read(chunks)

        tenfold(f"stream 100 KB / 10 KB, {name}", prepare)


def hanging_up():
    """The share of each invalid instance that comes after its `Invalid`."""
    whole = saved = count = early = 0
    with SCHEMAS.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            contract = handrail.Contract.from_schema(row["schema"])
            for test in row["tests"]:
                if test["valid"]:
                    continue
                chunks, reader = in_chunks(json.dumps(test["data"])), contract.reader()
                left = len(chunks)
                for chunk in chunks:
                    left -= 1
                    if any(isinstance(event, handrail.Invalid) for event in reader.feed(chunk)):
                        break
                whole, saved = whole + len(chunks), saved + left
                count, early = count + 1, early + bool(left)
    print(f"{early} of {count} invalid instances end early, saving {saved / whole:.0%} of the text")


def memory():
    """Each text in a process of its own, since a peak cannot be lowered."""
    for name in TEXTS:
        subprocess.run([sys.executable, __file__, "--peak", name], check=True)


def peak(name):
    import resource

    def high_water():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    before = high_water()
    text = text_of(TEXTS[name], handrail.Limits().max_bytes)
    CONTRACT.parse(text)
    ratio = (high_water() - before) / len(text)
    print(f"peak memory / 16 MiB, {name:<30}{ratio:5.1f}x  target 30x", end=" ")
    print("met" if ratio <= 30 else "MISSED")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        peak(sys.argv[2])
    else:
        parts = {part.__name__: part for part in (time, junk, streaming, hanging_up, memory)}
        for part in sys.argv[1:] or parts:
            parts[part]()
