"""What a fit announces besides its losses: which replicas n3fit is fitting, and how it stopped."""

import re
from dataclasses import dataclass

import numpy as np

from n3check.formats.logs import names
from n3check.formats.logs.log import Stop
from n3check.formats.logs.records import Records

_EPOCH = re.compile(r"Epoch (\d{1,15})/(\d{1,15})")


@dataclass
class _Fit:
    epoch: int = 0
    planned: int | None = None
    nan: bool = False
    stop: int | None = None


class Announcements:
    def __init__(self) -> None:
        self._fits: dict[str, _Fit] = {}
        self._starts: dict[int, str] = {}  # by row, the replicas
        self._fit, self.by_n3fit = _Fit(), False

    def take(self, row: int, text: str) -> bool:
        """Returns whether the line is an announcement, and so holds no metric."""
        if "Epoch " in text and (epoch := _EPOCH.search(text)):
            self._fit.epoch, self._fit.planned = map(int, epoch.groups())
        if not (found := names.ANNOUNCEMENTS.search(text)):
            return False
        self.by_n3fit |= not found["keras"]
        if found["replicas"]:
            self._starts[row] = replicas = ",".join(re.findall(r"\d+", found["replicas"]))
            self._fit = self._fits.setdefault(replicas, _Fit())
        self._fit.nan |= bool(found["nan"])
        self._fit.stop = max(int(found["stop"]), 0) if found["stop"] else self._fit.stop
        return True

    @property
    def stops(self) -> dict[str, Stop]:
        fits = self._fits or {"": self._fit}
        return {
            f"replica_{replicas}" if len(fits) > 1 else "": Stop(
                fit.epoch if fit.stop is None else fit.stop, fit.nan, fit.planned
            )
            for replicas, fit in fits.items()
            if fit.nan or fit.stop is not None
        }

    @property
    def summed(self) -> tuple[str, ...]:
        replicas = next(iter(self._fits)).split(",") if len(self._fits) == 1 else []
        return tuple(replicas) if replicas[1:] else ()

    def label(self, records: Records) -> None:
        """Replicas that were fitted in turn each get their own metrics."""
        if self._starts:
            words = [""] * len(self._starts) if self.summed else list(self._starts.values())
            records.add_text("replica", np.array(list(self._starts)), words)
