"""Peak memory and time of `handrail report --html`, from 100,000 records to a million.

`python benchmarks/report.py --sample FILE` writes the made-up log behind the manual's screenshot.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

# operation, name, weight, median milliseconds, share refused, fields
SUBJECTS = (
    ("call", "search_orders", 30, 18, 0.05, (["limit"], ["placed_after"], ["*"])),
    ("ask", "openai:small", 22, 1400, 0.09, (["items", 0, "price"], ["priority"], [])),
    ("call", "read_ticket", 16, 3, 0.01, (["ticket_id"],)),
    ("call", "refund", 11, 240, 0.12, (["amount"], ["currency"], ["*"])),
    ("parse", "Invoice", 9, 0.05, 0.14, (["due_date"], ["lines", 2, "quantity"], [])),
    ("ask", "anthropic:large", 7, 3900, 0.02, (["priority"],)),
    ("call", "send_email", 5, 420, 0.04, (["to"],)),
)
REPAIRS = ("fence", "fence", "fence", "prose", "prose", "trailing_comma", "single_quotes")


def made_up_records(count, *, unique_keys=False):
    """A day of a support agent. With `unique_keys`, failures bring ever new names and fields."""
    rng = random.Random(7)
    start = datetime(2026, 3, 9, 6, tzinfo=UTC)
    weights = [subject[2] for subject in SUBJECTS]
    for number in range(count):
        even = number / count
        hour = 16 * (even + 0.11 * math.sin(2 * math.pi * even)) + rng.gauss(0, 0.2)
        operation, name, _, median, refused, fields = rng.choices(SUBJECTS, weights)[0]
        incident = 8.2 < hour < 9.4
        category, executed, faults = None, "yes" if operation == "call" else "no", []
        if rng.random() < refused * (4 if incident else 1):
            category = "input_validation" if operation == "call" else "output_validation"
            executed, path = "no", rng.choice(fields + fields[:1])
            kinds = {(): ("truncated", "no_json"), ("*",): ("extra",)}
            kind = rng.choice(kinds.get(tuple(path), ("type", "type", "missing", "constraint")))
            faults = [{"path": [f"key{number}"] if unique_keys else path, "kind": kind}]
            name = f"name{number}" if unique_keys and number % 2 else name
        elif name == "refund" and rng.random() < (0.012 if incident else 0):
            category, executed = "timeout", "unknown"
        elif operation == "call" and rng.random() < 0.02:
            category = rng.choice(("postcondition", "permission_denied", "permission_denied"))
            executed = "yes" if category == "postcondition" else "no"
        attempts, usage = 1, None
        if operation == "ask":
            attempts = 3 if category else rng.choices((1, 2, 3), (78, 17, 5))[0]
            tokens = {"input_tokens": rng.randint(300, 900), "output_tokens": rng.randint(60, 300)}
            usage = {key: value * attempts for key, value in (tokens | {"requests": 1}).items()}
        yield {
            "v": 1,
            "time": (start + timedelta(hours=hour)).isoformat(timespec="milliseconds"),
            "run_id": f"ticket-{4000 + number // 6}",
            "id": f"{rng.getrandbits(96):024x}",
            "operation": operation,
            "name": name,
            "caller": "support-bot" if operation == "call" else None,
            "success": category is None,
            "category": category,
            "executed": executed,
            "attempts": attempts,
            "elapsed_ms": round(median * attempts * rng.lognormvariate(0, 0.6), 4),
            "faults": faults,
            "repairs": [rng.choice(REPAIRS)] if operation != "call" and rng.random() < 0.3 else [],
            "usage": usage,
            "replayed": False,
        }


def write_log(path, records):
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def measure(count, folder):
    """CPU seconds and peak resident MiB of one report."""
    log = folder / "log.jsonl"
    write_log(log, made_up_records(count, unique_keys=True))
    command = [sys.executable, "-m", "handrail", "report", log, "--html", folder / "report.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status or json.loads(output)["total"] != count:
        sys.exit("The report failed, or did not count every record.")
    mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{count:>9,} records: {seconds:5.1f} s of CPU, peak {mib:.0f} MiB")
    return seconds, mib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", metavar="FILE")
    if sample := parser.parse_args().sample:
        write_log(sample, made_up_records(24_000))
        return
    if not hasattr(os, "wait4"):
        sys.exit("Peak memory is read with wait4, which needs Linux or macOS.")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(count, Path(folder)) for count in (100_000, 1_000_000))
    time, memory = (after / before for before, after in zip(small, large, strict=True))
    verdict = "met" if memory <= 1.3 else "MISSED"
    print(f"Ten times the records: {time:.1f}x the time, {memory:.2f}x the memory (1.3x {verdict})")


if __name__ == "__main__":
    main()
