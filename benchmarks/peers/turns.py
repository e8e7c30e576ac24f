"""Contenders take turns, so that a busy spell falls on all alike."""

from collections import Counter

_PATIENCE = 6  # Seconds, after which a slow contender sits out the remaining rounds.


def take_turns(measures, rounds):
    """Each measure's best time."""
    best, spent = {}, Counter()
    for _ in range(rounds):
        for name, measure in measures.items():
            if spent[name] > _PATIENCE:
                continue
            if isinstance(seconds := measure(), float):
                best[name] = min(seconds, best.get(name, seconds))
                spent[name] += seconds
            else:
                spent[name] = float("inf")
                best |= {name: seconds} if seconds else {}
    return best
