"""Runs functions on a Dask cluster.

The process that started the job, called the driver, keeps the files and the limits. Tasks have no
state, so Dask may repeat one.
"""

from __future__ import annotations

import logging
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from time import monotonic
from typing import Any, TypeVar

from handrail._core.errors import DefinitionError, import_extra

A = TypeVar("A")
B = TypeVar("B")

_LOOPBACK = "127.0.0.1"
_TASKS_PER_THREAD = 3
_MAX_TASKS = 512
_RECOUNT_SECONDS = 2.0


class ClusterError(ConnectionError):
    """The cluster could not run a task. The row is not at fault, and a later run will do it."""


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def map(self, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        """Like the built-in `map`, reading ahead only enough to keep every worker busy."""
        packed = _pack(function)
        waiting: deque[Any] = deque()
        window, recount = 0, 0.0
        for item in items:
            with _as_cluster_error():
                if monotonic() > recount:  # Workers come and go.
                    threads = max(1, sum(self._client.nthreads().values()))
                    window = min(_TASKS_PER_THREAD * threads, _MAX_TASKS)
                    recount = monotonic() + _RECOUNT_SECONDS
                waiting.append(self._submit(_compute, packed, item))
            while len(waiting) >= window:
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())

    def remote(self, function: Callable[[A], B]) -> Callable[[A], B]:
        """Return a function that calls `function` on a worker. Use it for I/O-bound work."""
        packed = _pack(function)

        def call(item: A) -> B:
            with _as_cluster_error():
                future = self._submit(_compute_off_pool, packed, item)
            answer: B = _result(future)
            return answer

        return call

    def _submit(self, task: Callable[[bytes, bytes], bytes], packed: bytes, item: object) -> Any:
        # The task is sent as bytes, so that the scheduler needs none of the user's modules and Dask
        # never mistakes a string for a task's key. Without `pure=False`, two identical rows would
        # be merged into one task.
        return self._client.submit(task, packed, pickle.dumps(item), pure=False)


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Cluster]:
    """Join the cluster at `scheduler`, or start a local one of `workers` processes."""
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        # Dask binds every interface, and probes a public address to learn its own, unless each
        # part is given a host. The status pages cannot be switched off, only kept on loopback.
        target = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                host=_LOOPBACK,
                protocol="tcp://",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
                memory_limit=0,
                preload=[__name__],
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
        yield Cluster(client)


def _pack(function: object) -> bytes:
    try:
        packed: bytes = import_extra("cloudpickle", "dask").dumps(function)
    except (pickle.PicklingError, TypeError) as error:
        raise DefinitionError(f"the spec cannot be sent to a worker: {error}") from error
    return packed


def _result(future: Any) -> Any:
    with _as_cluster_error():
        return pickle.loads(future.result())


@contextmanager
def _as_cluster_error() -> Iterator[None]:
    try:
        yield
    except DefinitionError:
        raise
    except (Exception, CancelledError) as error:
        raise ClusterError(f"the Dask cluster failed: {type(error).__name__}: {error}") from error


# The functions below run on the workers. This cache lets each worker compile a contract or build a
# model only once.
_unpack = lru_cache(maxsize=8)(pickle.loads)
_unpacking = threading.Lock()


def dask_setup(worker: object) -> None:
    """Ignore Ctrl-C, which the driver handles. Dask calls this in each local worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _compute(function: bytes, item: bytes) -> bytes:
    with _unpacking:
        unpacked = _unpack(function)
    return pickle.dumps(unpacked(pickle.loads(item)))


def _compute_off_pool(function: bytes, item: bytes) -> bytes:
    # Leaving the worker's thread pool frees a slot for the next model request.
    import_extra("distributed", "dask").secede()
    return _compute(function, item)
