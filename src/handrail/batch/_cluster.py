"""Work done by Dask. The driver keeps the files and the limits; tasks have no state."""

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
_MOST_TASKS = 512
_RECOUNT_SECONDS = 2.0


class ClusterError(ConnectionError):
    """The cluster could not do a task. That says nothing about the row, which stays to be done."""


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def map(self, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        """Like the built-in `map`, reading ahead only enough to keep every worker busy."""
        packed = _pack(function)
        waiting: deque[Any] = deque()
        window, recount = 0, 0.0
        for item in items:
            with _translated():
                if monotonic() > recount:  # Workers come and go.
                    threads = max(1, sum(self._client.nthreads().values()))
                    window = min(_TASKS_PER_THREAD * threads, _MOST_TASKS)
                    recount = monotonic() + _RECOUNT_SECONDS
                waiting.append(self._submit(_compute, packed, item))
            while len(waiting) >= window:
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())

    def remote(self, function: Callable[[A], B]) -> Callable[[A], B]:
        """`function`, run on a worker. It is taken to wait rather than compute."""
        packed = _pack(function)

        def call(item: A) -> B:
            with _translated():
                future = self._submit(_wait_for, packed, item)
            answer: B = _result(future)
            return answer

        return call

    def _submit(self, task: Callable[[bytes, bytes], bytes], packed: bytes, item: object) -> Any:
        # As bytes, the scheduler needs none of the user's modules and Dask reads no text as a key.
        # Without `pure=False`, two rows that ask the same would be one task.
        return self._client.submit(task, packed, pickle.dumps(item), pure=False)


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Cluster]:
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
    with _translated():
        return pickle.loads(future.result())


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except DefinitionError:
        raise
    except (Exception, CancelledError) as error:
        raise ClusterError(f"the Dask cluster failed: {type(error).__name__}: {error}") from error


# The rest runs on the workers, each of which compiles a contract or builds a model only once.
_unpack = lru_cache(maxsize=8)(pickle.loads)
_unpacking = threading.Lock()


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C reaches them too, but is for the driver."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _compute(function: bytes, item: bytes) -> bytes:
    with _unpacking:
        unpacked = _unpack(function)
    return pickle.dumps(unpacked(pickle.loads(item)))


def _wait_for(function: bytes, item: bytes) -> bytes:
    import_extra("distributed", "dask").secede()  # Frees that thread for the next request.
    return _compute(function, item)
