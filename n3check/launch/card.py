"""A GPU in exclusive mode serves one process at a time, so its workers take turns."""

from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, ClassVar

from n3check.core.environment import cards
from n3check.core.fit import Interface
from n3check.core.job import Job
from n3check.launch.remote import Channel, Worker, stand_in
from n3check.launch.waiting import WaitLimit
from n3check.probe.plan import Progress


class TurnTaker(AbstractContextManager["TurnTaker"]):
    """As a `Worker`. A call ends the process that has the card, unless that is this one's own."""

    _holder: ClassVar["TurnTaker | None"] = None

    def __init__(self, job: Job, progress: Progress, limit: WaitLimit) -> None:
        self._start = partial(Worker, job, progress, limit)
        self._worker: Worker | None = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    @property
    def dead(self) -> bool:
        return bool(self._worker and self._worker.dead)

    def fit(self, job: Job, interface: type[Interface]) -> Interface:
        return stand_in(interface, partial(self.channel, job))

    def channel(self, job: Job) -> Channel:
        """A new process builds the fit anew."""
        channel_in = lru_cache(1)(lambda worker: worker.channel(job))

        def ask(method: str, arguments: tuple[Any, ...]) -> Any:
            if not self._worker:
                if method == "forget":
                    return lambda: None
                if TurnTaker._holder:
                    TurnTaker._holder.close()
                TurnTaker._holder, self._worker = self, self._start()
            return channel_in(self._worker)(method, arguments)

        return ask


def worker_for(job: Job, progress: Progress, limit: WaitLimit) -> Worker | TurnTaker:
    exclusive = job.device != "cpu" and any(card.exclusive for card in cards())
    return (TurnTaker if exclusive else Worker)(job, progress, limit)
