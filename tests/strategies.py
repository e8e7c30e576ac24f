"""Random JSON, and random ways for a model to write it badly."""

import json
import re

from hypothesis import strategies as st

_texts = st.text(
    st.characters(codec="utf-8") | st.sampled_from("{}[]\"'`\\/,:#<>“”‘’\n\tntr"), max_size=12
) | st.sampled_from(["</think>", "<think>", "```", "// x", "/*", '{"a": 1}', "None"])
texts = _texts.filter(lambda text: not re.search("[\b\f][a-z]", text))
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts
)


def _containers(inner):
    return st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4)


documents = _containers(st.recursive(scalars, _containers, max_leaves=10))

WRAPPINGS = [
    "{}",
    "```json\n{}\n```",
    "~~~\r\n{}\r\n~~~\r\n",
    "\ufeff{}",
    "Here's the result: {} Anything else?",
    "<think>Maybe [1] or {{'a': </think>\nSure:\n```\n{}\n```",
    "A draft: [2]\n</think>\n{}",
    "See [the notes](x) and {{this}}.\n{}",
    "{0}\nAgain:\n{0}",
]
junk = st.lists(
    st.sampled_from(
        [
            *"{}[]\"'`\\/*,:#<> \n“”｛｝-.0159eEaux",
            "<think>",
            "</think>",
            "```",
            "true",
            '"a"',
            '"a":',
            "\\u",
        ]
    ),
    max_size=30,
).map("".join)


def dress(value, random):
    """`value` as text, with slips that have one reading."""

    def gap():
        return random.choice(["", "", " ", "\r\n", "\u200b", "/* ] */", "// }\n"])

    def wide(plain):
        return random.choice([plain] * 4 + [chr(ord(plain) + 0xFEE0)])

    def mark(plain):
        return gap() + wide(plain) + gap()

    def string(text):
        body = json.dumps(text, ensure_ascii=random.random() < 0.3)[1:-1]
        if random.random() < 0.3:
            body = re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[0], body)
        style = random.randrange(4)
        if style == 0:
            return "'" + body.replace("'", "\\'") + "'"
        return f"“{body}”" if style == 1 and not set(body) & set("“”") else f'"{body}"'

    def key(name):
        return (
            name
            if name.isascii() and name.isidentifier() and random.random() < 0.5
            else string(name)
        )

    def members(parts):
        joined = "".join(part + random.choice([mark(","), mark(","), "\n"]) for part in parts[:-1])
        return joined + parts[-1] + random.choice(["", mark(",")]) if parts else ""

    def write(value):
        if isinstance(value, dict):
            parts = [key(name) + mark(":") + write(item) for name, item in value.items()]
            return wide("{") + gap() + members(parts) + gap() + wide("}")
        if isinstance(value, list):
            return wide("[") + gap() + members([write(item) for item in value]) + gap() + wide("]")
        if isinstance(value, str):
            return string(value)
        return random.choice([json.dumps, repr])(value)

    return write(value)
