"""`run_batch`: from an input, through a parser or a model, to an output that can be resumed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from math import inf
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any

from handrail._ask.model_client import AnyModel
from handrail._ask.prompts import Prompt
from handrail._contract.contract import as_contract
from handrail._core.errors import DefinitionError
from handrail._runtime.deadline import check_timeout
from handrail.batch._asking import Asker, Budget, ask_all
from handrail.batch._cluster import connect
from handrail.batch._input import Input
from handrail.batch._job import contract_digest
from handrail.batch._models import Paced, recipes
from handrail.batch._output import open_output
from handrail.batch._pace import Pace
from handrail.batch._parsing import Parser, chunks
from handrail.batch._progress import Progress
from handrail.batch._summary import Summary, tokens
from handrail.batch._template import Template

# In characters. A chunk here should stay in the cache; one for Dask should be worth a task.
_CHUNK_HERE = 2**17
_CHUNK_FOR_DASK = 2**20


def run_batch(
    input: str | PathLike[str],
    output: str | PathLike[str],
    spec: object = None,
    *,
    column: str = "reply",
    encoding: str | None = None,
    repair: bool = True,
    model: AnyModel | None = None,
    model_options: Mapping[str, Any] | None = None,
    prompt: Prompt | None = None,
    attempts: int = 3,
    timeout: float | None = None,
    concurrency: int = 8,
    rate: tuple[float, float] | None = None,
    token_budget: int | None = None,
    retry_failed: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[Summary], object] | None = None,
) -> Summary:
    """Write one result to `output` for each row of `input`. The same call resumes the job.

    Without a `model`, each row's `column` is parsed. With one, it is asked `prompt`, filled in
    from the row. Without a `spec`, each row's own `schema` is used. `rate` is (requests, seconds),
    and `timeout` is for one request. `workers` starts a Dask cluster, and `scheduler` joins one.
    """
    started = monotonic()
    _check_counts(
        attempts=attempts, concurrency=concurrency, token_budget=token_budget, workers=workers
    )
    check_timeout(timeout)
    pace = Pace(_gap(rate))
    if workers and scheduler:
        raise DefinitionError("give either workers or a scheduler, not both")
    if (model is None) != (prompt is None):
        raise DefinitionError("a model and a prompt go together: give both or neither")
    if model is None and (rate or token_budget or timeout or model_options):
        raise DefinitionError("a rate, budget, timeout or model option applies only with a model")
    on_cluster = bool(workers or scheduler)
    models = [] if model is None else recipes(model, model_options or {}, on_cluster)
    contract = None if spec is None else as_contract(spec)
    template = None if prompt is None else Template(prompt)

    columns = [*(template.names if template else [column]), *([] if contract else ["schema"])]
    source = Input(Path(input), encoding, columns)
    if Path(output).exists() and source.path.samefile(output):
        raise DefinitionError("the output would overwrite the input")
    identity = {
        "input": source.digest,
        "encoding": source.encoding,
        "schema": contract and contract_digest(contract),
        "repair": repair,
        "column": None if template else column,
        "prompt": template and template.digest(),
        "model": ", ".join(each.name for each in models) or None,
    }
    with (
        open_output(Path(output), identity, source.size, retry_failed) as written,
        connect(workers, scheduler) if on_cluster else nullcontext() as cluster,
    ):
        progress = Progress(source, written, started, on_progress)
        rows = (row for row in source.rows() if not written.has(row[0]))
        if template:
            paced = [Paced(each, pace, timeout, cluster) for each in models]
            finished = ask_all(
                rows,
                Asker(paced, template, contract, attempts, repair),
                written,
                pace=pace,
                budget=Budget(token_budget, tokens(written.usage)),
                concurrency=concurrency,
                tick=progress.tick,
            )
        else:
            parser = Parser(contract, column, repair)
            for lines in (
                cluster.map(parser, chunks(rows, _CHUNK_FOR_DASK))
                if cluster
                else map(parser, chunks(rows, _CHUNK_HERE))
            ):
                written.write(lines)
                progress.tick()
            finished = True
        if finished:
            written.finish()
        return progress.tell(finished)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        optional = name in ("token_budget", "workers") and count is None
        if not optional and not (type(count) is int and count > 0):
            raise DefinitionError(f"{name} must be a positive integer")


def _gap(rate: Any) -> float:
    match rate:
        case None:
            return 0.0
        case (int() | float() as requests, int() | float() as seconds) if (
            0 < requests < inf and 0 < seconds < inf
        ):
            return seconds / requests
    raise DefinitionError("rate must be (requests, seconds), both positive")
