"""Read the results that n3fit leaves in one replica's folder."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from n3check.formats.runcard.parameters import FIXED_RATES

_CHI2 = {"chi2": "experimental chi2", "erf_tr": "training chi2", "erf_vl": "validation chi2"}


class Unfinished(Exception):
    """A file of a replica is absent or cut off. The message says which."""


@dataclass(frozen=True, eq=False)
class Grid:
    labels: tuple[str, ...]
    x: np.ndarray
    values: np.ndarray  # (x, labels)


@dataclass(frozen=True, eq=False)
class Replica:
    passed: bool  # n3fit's word for it, which a NaN replica can get too
    best_epoch: int
    chi2: dict[str, float]
    grid: Grid
    exponents: dict[str, float]  # the fixed ones
    trains_exponents: bool
    versions: dict[str, str]
    timing: str  # the same in all replicas of one stack; empty if unknown
    epochs_run: int | None = None  # of its whole stack
    trial: dict[str, Any] = field(default_factory=dict)  # its own settings, with `trial_specs`

    @property
    def finite(self) -> bool:
        """n3fit sums NaN as zero in `chi2`, but not in the other two. A PDF may diverge at 1."""
        inside = self.grid.values[self.grid.x < 1]
        return bool(np.isfinite(list(self.chi2.values())).all() and np.isfinite(inside).all())


def visible_files(folder: Path, pattern: str) -> list[Path]:
    """Without the `._` twins that macOS adds to an archive, and rsync's partial files."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def read_replica(folder: Path, fit_name: str) -> Replica:
    """Raises `Unfinished` unless both the results and the grid are there, and whole."""
    stems = [path.stem for path in visible_files(folder, "*.exportgrid")]
    if not stems:
        raise Unfinished("no .exportgrid file")
    if len(stems) > 1 and fit_name not in stems:
        raise Unfinished("several .exportgrid files, none named after the fit")
    stem = fit_name if fit_name in stems else stems[0]
    kind = ".exportgrid"
    try:
        grid = _parse_grid((folder / f"{stem}{kind}").read_text("utf-8-sig"))
        kind = ".json"
        return _replica(json.loads((folder / f"{stem}{kind}").read_bytes()), grid)
    except FileNotFoundError:
        raise Unfinished(f"no {kind} file") from None
    except OSError as error:
        raise Unfinished(f"the {kind} file cannot be read: {error.strerror}") from None
    except KeyError as error:
        raise Unfinished(f"the {kind} file lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise Unfinished(f"the {kind} file is cut off or damaged") from None


def _replica(results: dict[str, Any], grid: Grid) -> Replica:
    flavours = [entry for entry in results.get("preprocessing") or [] if isinstance(entry, dict)]
    return Replica(
        passed=results["pos_state"] == "POS_PASS",
        best_epoch=int(results["best_epoch"]),
        chi2={name: float(results[key]) for key, name in _CHI2.items()},
        grid=grid,
        exponents={
            f"{end} exponent of {entry['fl']}": float(entry[end])
            for entry in flavours
            for end in ("smallx", "largex")
            if not entry.get("trainable", True) and entry.get(end) is not None
        },
        trains_exponents=any(entry.get("trainable", True) for entry in flavours),
        versions={name: str(text) for name, text in (results.get("version") or {}).items()},
        timing=str(results.get("timing") or ""),
        epochs_run=stop if isinstance(stop := results.get("stop_epoch"), int) else None,
        trial=_trial(results.get("hyperparameters")),
    )


def _parse_grid(text: str) -> Grid:
    """The file is YAML, but only lists of words, and a YAML parser takes 0.4 s for each file."""
    if text.count("[") != text.count("]"):
        raise ValueError("a list is not closed")
    _, *parts = re.split(r"^(\w+):", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))

    def words(key: str) -> list[str]:
        plain = sections[key].replace(".nan", "nan").replace(".inf", "inf")
        spaced = plain.translate(str.maketrans("[],'\"", "     "))
        return [word for word in spaced.split() if word != "-"]

    if not {"labels", "xgrid", "pdfgrid"} <= set(sections):
        raise ValueError("a list is missing")
    labels, x = tuple(words("labels")), np.array(words("xgrid"), float)
    return Grid(labels, x, np.array(words("pdfgrid"), float).reshape(len(x), len(labels)))


def _trial(told: Any) -> dict[str, Any]:
    """What takes effect. For a setting that a trial lacks, n3fit writes NaN or null."""
    items = told.items() if isinstance(told, dict) else ()
    trial = {key: None if value != value else value for key, value in items}
    trial.pop("number_of_layers", None)  # the scan's, even where `override` sets other layers
    return trial | ({"learning_rate": None} if trial.get("optimizer") in FIXED_RATES else {})
