from handrail import Journal
from tests.contracts import generation


def test_generated_types_agree_with_their_schemas_streams_and_replays(tmp_path):
    counts = generation.run(types=80, seed_value=0, journal=Journal(tmp_path / "journal.db"))
    assert 0.3 < counts["accepted"] / counts["values"] < 0.9
    assert counts["replays"] > counts["types"]
