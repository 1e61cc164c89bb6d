"""Shares jobs out among a model's replicas, and keeps going when one of them fails."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from coda_eval.jobs import Job
from coda_eval.journal import Journal
from coda_eval.models import Model, ModelError
from coda_eval.replay import Json

# A worker retires after this many failures in a row. A job gets as many tries for each replica.
_TRIES = 3
_PAUSE_SECONDS = 1.0


@dataclass
class Progress:
    """What a run has to show so far. A job that failed has no record, and so no score."""

    records: list[Json] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def run(
    jobs: Sequence[Job],
    replicas: Sequence[Model],
    workers_each: int,
    journal: Journal,
    progress: Progress,
    advance: Callable[[], object],
) -> None:
    """Runs `jobs` in order, as far as the number of workers allows."""
    queue = deque((job, 0) for job in jobs)
    changed, over = threading.Condition(), threading.Event()
    running, crashes = 0, list[BaseException]()

    def take() -> tuple[Job, int] | None:
        nonlocal running
        with changed:
            # A job that another worker holds may yet come back.
            changed.wait_for(lambda: queue or not running or over.is_set())
            if over.is_set() or not queue:
                return None
            running += 1
            return queue.popleft()

    def work(replica: Model) -> None:
        nonlocal running
        failures = 0
        while failures < _TRIES and (taken := take()):
            job, tries = taken
            try:
                record = job.run(replica, journal)
                progress.records.append({name: record[name] for name in ("id", "result")})
                failures = 0
                advance()
            except ModelError as error:
                failures += 1
                progress.errors.append(str(error))
                if tries + 1 < _TRIES * len(replicas):
                    queue.append((job, tries + 1))
            except BaseException as error:
                crashes.append(error)
                over.set()
            with changed:
                running -= 1
                changed.notify_all()
            if 0 < failures < _TRIES:
                over.wait(_PAUSE_SECONDS * failures)

    workers = [
        threading.Thread(target=work, args=(replica,), daemon=True)
        for replica in replicas
        for _ in range(workers_each)
    ]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        over.set()
    if crashes:
        raise crashes[0]
