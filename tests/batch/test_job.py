"""The digests in a job file are stored data, so they are pinned to the values that 0.1.0 gave."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from handrail import Attachment, Contract, Limits, Message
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
        "input": "916d1ea25c62ae099d9e025e9f343a7ac095bafcb75875a19dd3d1cb42bcd702",
        "encoding": "utf-8-sig",
        "schema": None,
        "repair": True,
        "column": "reply",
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
