"""Timing for benchmarks: contenders take turns, and each keeps its best round of CPU time."""

import time


def best_times(contenders, *, rounds=25, round_seconds=0.01, clock=time.process_time):
    """Seconds per call for each named function."""

    def timed(function, count):
        start = clock()
        for _ in range(count):
            function()
        return (clock() - start) / count

    counts = {}
    for name, function in contenders.items():
        function()
        count = 1
        while timed(function, count) * count < round_seconds:
            count *= 2
        counts[name] = count
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, function in contenders.items():
            best[name] = min(best[name], timed(function, counts[name]))
    return best


def report(label, ours, baseline, target=None):
    """Print one line with the ratio of two times, and return that ratio."""
    ratio = ours / baseline
    verdict = (
        "" if target is None else f"  target {target}x {'met' if ratio <= target else 'MISSED'}"
    )
    print(f"{label:<52}{ours * 1e6:>11.1f} us /{baseline * 1e6:>10.1f} us = {ratio:5.2f}x{verdict}")
    return ratio
