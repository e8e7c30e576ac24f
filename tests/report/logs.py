"""Log records for the report's tests."""


def record(**changes):
    return {
        "v": 1,
        "time": "2026-03-09T10:00:00.000+00:00",
        "run_id": "run",
        "id": "id",
        "operation": "call",
        "name": "refund",
        "caller": None,
        "success": True,
        "category": None,
        "executed": "yes",
        "attempts": 1,
        "elapsed_ms": 1.5,
        "faults": [],
        "repairs": [],
        "usage": None,
        "replayed": False,
    } | changes


def unknown(**changes):
    return record(success=False, category="timeout", executed="unknown") | changes
