"""How often grounding is wrong, how its time grows, and what it does for the embedded model.

python benchmarks/grounding.py [accuracy] [scaling] [model] [--model NAME] [--rows N] [--verbose]

The invoices and receipts are generated from model-written layouts, with a fixed seed.
"""

import argparse
import json
import random
import re
from collections import Counter
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel
from timing import best_times, report

import handrail
from handrail import Contract, Grounded

LABELLED = Path(__file__).resolve().parents[2] / "shared" / "data" / "labelled_text.jsonl"
TYPES = {"string": str, "number": Decimal, "date": date, "time": time}
WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen"
SHOPS = [
    "Café Müller & Söhne",
    "O'Neill's Hardware Ltd.",
    "KEDAI SRI MAJU SDN. BHD.",
    "東京商事",
    "Żabka Łódź",
]
STREETS = [
    "Rue de l'Église",
    "Jalan SS21/39, Damansara",
    "North 5th Ave., Suite 210",
    "Königstraße",
]
GOODS = ["Oat milk 1L", "A4 paper, 80g", "Crème brûlée", "USB-C cable", "Consulting (remote)"]
DATES = [
    "%d/%m/%Y",
    "%d.%m.%y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d%b%Y",
    "%d %m %Y",
]
LAYOUTS = [
    "{shop}\n{address}\nTEL {phone}\nRECEIPT #{id}\n{date} {time}\n"
    "{lines}\nTOTAL {total}\nTHANK YOU",
    "INVOICE\tNo. {id}\r\nFrom: {shop}, {address} ({phone})\r\nDate: {date}\r\n"
    "Time: {time}\r\n{lines}\r\nAmount due:{total}",
    "Hi,\n\n> your order {id} from {shop} of {date} at {time} came to {total}.\n"
    "{lines}\nCall {phone} or visit {address}.",
]


def labelled_rows():
    """Yield each text, with its right values as (kind, value, near misses)."""
    rng = random.Random(1)
    for line in LABELLED.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        values = []
        for name, kind in row["kinds"].items():
            written = row["gold"][name]
            value = written if kind == "string" else row["typed"][name]
            # The text does not hold a date such as "tomorrow" or "the 8th".
            if kind != "enum" and (kind != "date" or "march" in written.lower()):
                values.append((kind, str(value), near_misses(kind, str(value), rng)))
        yield row["text"], values


def receipts(count):
    rng = random.Random(2)
    for _ in range(count):
        marks = rng.choice([",.", ",.", ".,", " ,", "'."])
        sign = rng.choice(["{}", "${}", "RM{}", "{} €", "EUR {}", "{}USD"])

        def money(amount, marks=marks, sign=sign):
            return sign.format(f"{amount:,.2f}".translate(str.maketrans(",.", marks)))

        lines = [
            (name, rng.randint(1, 12), Decimal(rng.randint(50, 90_000)) / 100)
            for name in rng.sample(GOODS, 3)
        ]
        total = sum(count * price for _, count, price in lines)
        day = date(2031, 1, 1) + timedelta(rng.randrange(365))
        clock = time(rng.randrange(24), rng.randrange(60))
        strings = {
            "shop": rng.choice(SHOPS),
            "address": f"{rng.randint(10, 999)} {rng.choice(STREETS)}",
            "phone": f"020 {rng.randint(1000, 9999)} {rng.randint(1000, 9999)}",
            "id": f"{rng.choice(['INV-', 'CS', 'A/'])}{rng.randint(10**4, 10**7)}",
        }
        untidy = rng.choice(
            [
                str,
                str.upper,
                lambda s: s.replace(" ", "\n  ", 1),
                lambda s: s.replace(" ", "-"),
                lambda s: s.replace(", ", ",").replace(".", ""),
            ]
        )
        text = rng.choice(LAYOUTS).format(
            **{name: untidy(value) for name, value in strings.items()},
            date=day.strftime(rng.choice(DATES)),
            time=clock.strftime(rng.choice(["%H:%M", "%H:%M:%S", "%I:%M %p"])),
            lines="\n".join(f"{name}  {n} x {money(p)}  {money(n * p)}" for name, n, p in lines),
            total=money(total),
        )
        values = [
            ("string", value) for value in (*strings.values(), *(name for name, _, _ in lines))
        ]
        values += [("number", str(number)) for _, n, p in lines for number in (n, p, n * p)]
        values += [("number", str(total)), ("date", str(day)), ("time", str(clock)[:5])]
        yield text, [(kind, value, near_misses(kind, value, rng)) for kind, value in values]


def near_misses(kind, value, rng):
    if kind == "date":
        day = date.fromisoformat(value)
        swapped = [day.replace(month=day.day, day=day.month)] if day.day <= 12 else []
        return [str(other) for other in (day + timedelta(1), day + timedelta(31), *swapped)]
    misses = [] if kind == "time" else [value[1:], value[:-1]]
    if digits := [at for at, character in enumerate(value) if character.isdecimal()]:
        at = rng.choice(digits[1::2] if kind == "time" else digits)
        misses.append(f"{value[:at]}{(int(value[at]) + 1) % 4}{value[at + 1 :]}")
    if kind == "number":
        return [miss for miss in (*misses, str(Decimal(value) * 10)) if miss.strip(".")]
    return [miss for miss in misses if re.search(r"\w", miss)]


def holds(text, values, kind, value):
    """Return whether a text holds a candidate after all, by rules of this file's own."""
    if kind == "string":
        words = r"\W*".join(map(re.escape, re.findall(r"\w+", value.casefold())))
        edge = r"[^\W\u3000-\u9fff]"
        return bool(re.search(rf"(?<!{edge}){words}(?!{edge})", text.casefold()))
    labels = [label for label_kind, label, _ in values if label_kind == kind]
    if kind != "number":
        return value in labels
    labels += re.findall(r"(?<![\d.,])\d+(?![.,]?\d)", text)
    labels += [n for n, word in enumerate(WORDS.split()) if re.search(rf"(?i)\b{word}\b", text)]
    return Decimal(value) in map(Decimal, labels)


@cache
def contract_of(kind):
    return Contract(Annotated[TYPES[kind], Grounded(dates="dmy")])


def count_errors(rows, verbose=False):
    """Return how many values were tried, and how many misjudged, for each kind of trial."""
    rows, rng = list(rows), random.Random(3)
    others = {kind: [v for _, values in rows for k, v, _ in values if k == kind] for kind in TYPES}
    tried, wrong = Counter(), Counter()
    for text, values in rows:
        for kind, value, misses in values:
            trials = [("near misses accepted", miss) for miss in misses]
            trials.append(("other rows' values accepted", rng.choice(others[kind])))
            trials = [trial for trial in trials if not holds(text, values, kind, trial[1])]
            for trial, candidate in [("right values refused", value), *trials]:
                result = contract_of(kind).validate(candidate, source=text)
                if result.error and result.error.faults[0].kind != "ungrounded":
                    continue  # It is not even of the right type, such as the hour 25.
                tried[trial] += 1
                if result.success != (trial == "right values refused"):
                    wrong[trial] += 1
                    if verbose:
                        span = result.meta.evidence[()]
                        around = text[max(0, span[0] - 9) : span[1] + 9] if span else text
                        print(f"  {trial}: {candidate!r} in {around!r}")
    return tried, wrong


def accuracy(options):
    for name, rows in ("labelled text", labelled_rows()), ("receipts", receipts(500)):
        tried, wrong = count_errors(rows, options.verbose)
        for trial, count in tried.items():
            share, target = wrong[trial] / count, 0.005 if "refused" in trial else 0.01
            verdict = "met" if share <= target else "MISSED"
            print(f"{name}: {trial}: {wrong[trial]} of {count} ({share:.2%}), {verdict}")


class Values(BaseModel):
    string: list[str]
    number: list[Decimal]
    date: list[date]
    time: list[time]


def scaling(_):
    contract = Contract(Annotated[Values, Grounded(otherwise="keep")])
    rows = list(receipts(1000))

    def job(texts, valued):
        values = [entry for _, values in rows[:valued] for entry in values]
        reply = json.dumps({kind: [v for k, v, _ in values if k == kind] for kind in TYPES})
        source = texts if isinstance(texts, str) else "\n\n".join(text for text, _ in rows[:texts])
        return partial(contract.parse, reply, source=source)

    pairs = {
        "ten times the source": (job(1000, 10), job(100, 10)),
        "ten times the values": (job(10, 1000), job(10, 100)),
        "ten times both": (job(1000, 1000), job(100, 100)),
    }
    for junk in ("1", "1,", "1 ", "111 ", " ", "a", "one ", "june 1 ", "1:", "-", "at "):
        pairs[f"ten times {junk!r}"] = job(junk * 20_000, 1), job(junk * 2000, 1)
    for label, (large, small) in pairs.items():
        times = best_times({"large": large, "small": small}, rounds=3)
        report(label, times["large"], times["small"], 12)
    times = best_times(
        {"grounded": job(1, 1), "plain": partial(Contract(Values).parse, job(1, 1).args[0])}
    )
    report("one receipt of 19 values, over a plain parse", times["grounded"], times["plain"])


def model(options):
    """One attempt for each row, with every value kept, so that each verdict can be compared."""
    from handrail.models import Local

    local = Local(options.model, max_tokens=96)
    rows = [json.loads(line) for line in LABELLED.read_text(encoding="utf-8").splitlines()]
    rows = [row for row in rows if {*row["kinds"].values()} <= {"string", "number"}]
    counts = Counter()
    for done, row in enumerate(random.Random(4).sample(rows, options.rows), 1):
        properties = {name: {"type": kind} for name, kind in row["kinds"].items()}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        schema |= {"additionalProperties": False, "x-grounded": {"otherwise": "keep"}}
        prompt = f"Extract the details from this text.\n\n{row['text']}"
        result = handrail.ask(local, prompt, schema, attempts=1, source=row["text"])
        for name in properties:
            if not result.success:
                counts["unanswered"] += 1
                continue
            value, labels = result.data[name], (row["gold"][name], row["typed"][name])
            is_right = value in labels or str(value).casefold() in (
                str(x).casefold() for x in labels
            )
            verdict = "found" if result.meta.evidence[name,] else "marked"
            counts[f"{'right' if is_right else 'wrong'} and {verdict}"] += 1
            if options.verbose and not (is_right and verdict == "found"):
                print(f"  {verdict}: {value!r} for {labels[0]!r} in {row['text']!r}", flush=True)
        print(f"{done} rows, {counts.total()} fields: {dict(sorted(counts.items()))}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "scaling"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--verbose", action="store_true", help="show each misjudged value")
    options = parser.parse_args()
    for part in options.parts:
        {"accuracy": accuracy, "scaling": scaling, "model": model}[part](options)


if __name__ == "__main__":
    main()
