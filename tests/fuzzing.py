"""What the fuzzers share: libFuzzer's caps, a first corpus, and inputs that repeat."""

import sys
import tempfile
from pathlib import Path

import atheris

CAPS = ["-max_len=400", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"]


def decode(data, length):
    """Return an input's first byte and its text. What is between two NULs repeats to `length`."""
    setting, text = data[0] if data else 0, data[1:].decode(errors="ignore")
    if text.count("\0") != 2:
        return setting, text
    head, turn, tail = text.split("\0")
    return setting, head + turn * (length // max(1, len(turn))) + tail


def fuzz(check, seeds, words):
    """Run libFuzzer from these texts, with `words` to splice in, and the command line's options."""
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(bytes([number % 256]) + seed.encode())
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
        (dictionary := Path(folder, "words")).write_text("".join(f'"{w}"\n' for w in escaped))
        options = [*CAPS, f"-dict={dictionary}", *sys.argv[1:], str(corpus)]
        atheris.Setup([sys.argv[0], *options], check)
        atheris.Fuzz()
