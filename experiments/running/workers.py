"""Where jobs run: in this process, in new local processes, or on a Dask cluster."""

import os
import pickle
import threading
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..._util.errors import SojournError, require_extra
from .jobs import Cause, Failed, Job, Outcome, run_job, run_shipped_job
from .scope import Scope, Shipment

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_QUEUED_PER_WORKER = 3

_shipment: Shipment  # set once in each local worker


def outcomes(
    jobs: list[Job], scope: Scope, workers: int, scheduler: str | None
) -> Generator[Outcome, None, None]:
    """Each job's outcome, as it arrives. Closing the generator stops the work."""
    if scheduler and jobs:
        yield from _on_cluster(jobs, scope.shipment(), scheduler)
    elif min(workers, len(jobs)) > 1:
        yield from _on_cores(jobs, scope.shipment(), min(workers, len(jobs)))
    else:
        for job in jobs:
            yield run_job(job, scope)


def _on_cores(jobs: list[Job], shipment: Shipment, workers: int) -> Generator[Outcome, None, None]:
    """The processes are new, so that they hold nothing from an earlier run."""
    threads = str(max(joblib.cpu_count() // workers, 1))
    workers_end, parents_end = Pipe(duplex=False)
    pool = ProcessPoolExecutor(
        workers,
        initializer=_start_worker,
        initargs=(shipment, workers_end),
        env={name: os.environ.get(name, threads) for name in _THREAD_LIMITS},
    )
    waiting = iter(jobs)
    running = set()
    try:
        while True:
            room = _QUEUED_PER_WORKER * workers - len(running)
            running |= {pool.submit(_run_on_worker, job) for job in islice(waiting, room)}
            if not running:
                break
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            for future in ended:
                yield future.result()
    except BrokenProcessPool:
        raise SojournError(
            "a worker was killed, most likely for want of memory. Try fewer workers or a smaller "
            "problem; the jobs in the output folder are kept"
        ) from None
    finally:
        pool.shutdown(kill_workers=bool(running))
        workers_end.close()
        parents_end.close()


def _start_worker(shipment: Shipment, lifeline: Connection) -> None:
    global _shipment
    _shipment = shipment
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()


def _end_with_parent(lifeline: Connection) -> None:
    """Nothing is ever sent. The system closes the parent's end, however the parent dies."""
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


def _run_on_worker(job: Job) -> Outcome:
    return run_shipped_job(job, _shipment)


def _on_cluster(
    jobs: list[Job], shipment: Shipment, address: str
) -> Generator[Outcome, None, None]:
    """Futures, not joblib's Dask backend, which hangs on a job that keeps killing its worker."""
    require_extra("distributed", "dask")
    import distributed

    try:
        client = distributed.Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise SojournError(f"cannot reach the Dask scheduler at {address}: {error}") from None
    with client:
        # As a task it is sent once, and unlike scattered data it outlives the worker that has it.
        shipped = client.submit(pickle.loads, pickle.dumps(shipment), pure=False)
        futures = client.map(run_shipped_job, jobs, shipment=shipped, pure=False)
        numbers = {future.key: job.number for future, job in zip(futures, jobs, strict=True)}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                message = "it killed every worker that ran it"
                outcome = Failed(numbers[future.key], Cause.CRASHED, message)
            except SojournError:
                raise
            except Exception as error:
                raise SojournError(
                    f"the cluster at {address} cannot run the study: {error!r}. Its scheduler and "
                    "workers need the same Sojourn as this process"
                ) from None
            yield outcome
            future.release()
