"""The digests in a job file are stored data, so they are pinned to the values that 0.1.0 gave."""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import VERSION, BaseModel, Field

from handrail import Attachment, Contract, DefinitionError, Limits, Message
from handrail.batch import run_batch
from handrail.testing import Scripted
from tests.batch.helpers import SPEC


class Count(BaseModel):
    n: int


def identity(source, out, spec, **options):
    source.write_bytes(b'{"id": "r1", "reply": "{}"}\n')
    run_batch(source, out, spec, **options)
    return json.loads(Path(f"{out}.job").read_text())["job"]


def test_a_job_that_parses(source, out):
    assert identity(source, out, None) == {
        "encoding": "utf-8-sig",
        "schema": None,
        "repair": True,
        "column": "reply",
        "source": None,
        "prompt": None,
        "model": None,
    }


@pytest.mark.parametrize(
    ("spec", "digest"),
    [
        (SPEC, "438624b33cf39e51bb91be581e750a5af2c9cf2207fab27c809d10df8a87f96b"),
        (Count, "0fd444bac8e4c644681f83ff8123dc582ee99be5c5918dfa017764295324acfc"),
        (
            Contract(Count, extra="ignore"),
            "a1104e9cf3a453cf26ecc7c285d4152b02ce78aa46f269bafe3f45206927ec04",
        ),
        (
            Contract({"type": "string"}, limits=Limits(max_depth=7)),
            "653dafd55224df773f10f96a4e5f177443e60fcff43308f85115ebc5dd16a12e",
        ),
    ],
)
def test_the_schema(source, out, spec, digest):
    assert identity(source, out, spec)["schema"] == digest


@pytest.mark.parametrize(
    ("prompt", "digest"),
    [
        (
            '{reply} as {"n": 1}, {{id}}',
            "7ca7e6c0d9d4eb36a311d9fab3470c4dbd709e8b3bde298ec29a038f98e49fbb",
        ),
        (
            [
                Message("system", "Be brief."),
                Message("user", "{id}", attachments=(Attachment("image/png", "cG5n"),)),
            ],
            "da7fb6a1c3f61a5a09a5ddd8ef4530315dde6a223e2e873443c5aa357302b513",
        ),
    ],
)
def test_the_prompt_and_the_models(source, out, prompt, digest):
    models = [Scripted(["{}"]), Scripted([])]
    job = identity(source, out, SPEC, model=models, prompt=prompt, attempts=1)
    assert (job["prompt"], job["model"], job["column"]) == (digest, "scripted, scripted", None)


class Corrected(BaseModel, extra="ignore"):
    """Its schema has been corrected since 0.1.0."""

    price: Decimal = Field(Decimal(1), ge=0, decimal_places=2)
    wait: timedelta = timedelta(1)
    rates: dict[float, int] = {}
    counts: dict[int, Count] = {}
    note: Annotated[str, "A remark."] = None


def as_started_by_the_first_release(out, digest):
    path = Path(f"{out}.job")
    job = json.loads(path.read_text())
    assert job["job"]["schema"] != digest and job.pop("schema_rules") == 2
    job["job"]["schema"] = digest
    path.write_text(json.dumps(job))


@pytest.mark.skipif(VERSION < "2.14", reason="0.1.0 needed Pydantic 2.14")
def test_a_job_of_the_first_release_resumes_though_its_schema_was_corrected(source, out):
    identity(source, out, Corrected)
    as_started_by_the_first_release(
        out, "6959116b997d6d4c60d0d6ca9e80c0b26a5e7043d7094aabedab183aeed2826a"
    )
    for other in (Count, Contract(Corrected, extra="ignore"), Contract(Corrected).schema):
        with pytest.raises(DefinitionError, match="another schema"):
            run_batch(source, out, other)
    assert run_batch(source, out, Corrected).resumed == 1


def test_a_new_job_is_not_recognised_by_an_old_schema(source, out):
    identity(source, out, Contract({"type": "string", "format": "duration"}, extra="forbid"))
    with pytest.raises(DefinitionError, match="another schema"):
        run_batch(source, out, timedelta)
