"""The embedded model on 30 extraction tasks, which are model-written and model-labelled.

python benchmarks/local_model.py [constrained] [unconstrained] [forcing] [--model NAME]

With SmolLM2-360M each part takes several minutes on one core.
"""

import argparse
import json
import time
from pathlib import Path
from unittest.mock import patch

import handrail
from handrail.models import Local

TASKS = Path(__file__).resolve().parent.parent / "tests" / "cases" / "extraction_tasks.jsonl"
MAX_TOKENS = 256


def ask(model, task, attempts=3):
    prompt = f"Extract the details from this text.\n\n{task['text']}"
    return handrail.ask(model, prompt, task["schema"], attempts=attempts)


def accuracy(label, model, tasks, verbose):
    """A field is one top-level key, and is right only if its whole value is exactly the label's."""
    valid = first_time = right = 0
    for task in tasks:
        result = ask(model, task)
        valid += result.success
        first_time += result.success and result.meta.attempts == 1
        found = result.data if result.success else {}
        right += sum(key in found and found[key] == value for key, value in task["answer"].items())
        if verbose and found != task["answer"]:
            print(f"  {task['id']}, {result.meta.attempts} attempts: {result.raw!r}", flush=True)
    fields = sum(len(task["answer"]) for task in tasks)
    print(
        f"{label}: {valid}/{len(tasks)} valid ({first_time} at the first attempt), "
        f"{right}/{fields} fields right ({right / fields:.1%})",
        flush=True,
    )


def forcing(client, tasks):
    """The same tasks with forced tokens appended, and sampled one by one. The two take turns."""
    passes = []
    client[0].register_forward_hook(lambda *_: passes.append(1))
    models = {way: Local(client=client, max_tokens=MAX_TOKENS) for way in ("appended", "sampled")}
    totals = {way: {"passes": 0, "tokens": 0, "seconds": 0.0} for way in models}
    with patch.object(models["sampled"]._engine, "_forced", lambda matcher: []):
        for task in tasks:
            for way, model in models.items():
                passes.clear()
                started = time.process_time()
                result = ask(model, task, attempts=1)
                totals[way]["seconds"] += time.process_time() - started
                totals[way]["passes"] += len(passes)
                totals[way]["tokens"] += result.meta.usage.output_tokens
    for way, total in totals.items():
        print("{}: {tokens} tokens, {passes} passes, {seconds:.0f} s of CPU".format(way, **total))
    gains = {unit: totals["sampled"][unit] / totals["appended"][unit] for unit in total}
    print("appending gains {passes:.2f}x in passes and {seconds:.2f}x in time".format(**gains))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["constrained", "unconstrained", "forcing"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--verbose", action="store_true", help="show each wrong reply")
    options = parser.parse_args()
    tasks = [json.loads(line) for line in TASKS.read_text(encoding="utf-8").splitlines()]
    client = Local(options.model).client
    for label, constrained in (("constrained", True), ("unconstrained", False)):
        if label in options.parts:
            model = Local(client=client, max_tokens=MAX_TOKENS, constrained=constrained)
            accuracy(label, model, tasks, options.verbose)
    if "forcing" in options.parts:
        forcing(client, tasks[::3])


if __name__ == "__main__":
    main()
