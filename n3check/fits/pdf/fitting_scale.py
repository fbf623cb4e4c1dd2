"""Find the scale at which a theory's PDFs are fitted. An FK table in a bundle does not tell it."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput, CouldNotRun
from n3check.fits.pdf.installation import find_interpreter
from n3check.formats.folders.exportgrid import FittingScale
from n3check.formats.runcard.reader import blaming, read_content

#: The theories of the built-in bundles, as scripts/toy_evolution.py makes them.
BUILT_IN = {"toy-lo": FittingScale(1.65, 4)}
_PRINT_CARDS_FOLDER = "import nnpdf_data; print(nnpdf_data.THEORY_CARDS_PATH)"
_WAIT_SECONDS = 600
_ADVICE = "give the theory's card with --theory-card"


def fitting_scale(theory: str, card: Path | None) -> FittingScale:
    """From this card of the theory; without one, from that of the NNPDF installation."""
    if card is None and theory in BUILT_IN:
        return BUILT_IN[theory]
    card = card or _installed_card(theory)
    with blaming(card):
        try:
            content = read_content(card)
        except BadInput as error:
            raise BadInput(str(error).replace("runcard", "theory card")) from None
        return _scale_of(content, theory)


def _scale_of(card: dict[str, Any], theory: str) -> FittingScale:
    def number(key: str) -> float:
        value = card.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
            raise BadInput(f"{key}: a theory card needs a number here, not {value!r:.60}")
        return float(value)

    if "ID" not in card:
        raise BadInput("not a theory card: it has no ID")
    if not _same(str(card["ID"]), theory):
        raise BadInput(f"is the card of theory {card['ID']}, but the data are of theory {theory}")
    if not 0 < (q0 := number("Q0")) < 1e100:
        raise BadInput(f"Q0: must be positive and finite, not {q0}")
    active = [q0 >= number(f"m{quark}") * number(f"k{quark}Thr") for quark in "cbt"]
    quarks = 3 + [*active, False].index(False)
    # Intrinsic charm has a PDF below its threshold too.
    return FittingScale(q0, max(quarks, 4) if number("IC") == 1 else quarks)


def _same(one: str, other: str) -> bool:
    """Theory 40000000 is also written 40_000_000."""
    return one.replace("_", "") == other.replace("_", "")


def _installed_card(theory: str) -> Path:
    try:
        python = find_interpreter()
    except BadInput:
        raise BadInput(
            f"--folder: needs the Q0 of theory {theory}, and no NNPDF installation was found; "
            f"{_ADVICE} (NNPDF keeps them in nnpdf_data/theory_cards)"
        ) from None
    folder = _cards_folder(python)
    for card in folder.glob("*.yaml"):
        if _same(card.stem, theory):
            return card
    raise BadInput(f"--folder: needs the Q0 of theory {theory}, which {folder} lacks; {_ADVICE}")


def _cards_folder(python: str) -> Path:
    try:
        with tempfile.TemporaryDirectory() as empty:  # so that no file of the user's is imported
            answer = subprocess.run(
                [python, "-c", _PRINT_CARDS_FOLDER], cwd=empty, stdin=subprocess.DEVNULL,
                capture_output=True, text=True, timeout=_WAIT_SECONDS, check=False,
            )  # fmt: skip
        if answer.returncode == 0 and answer.stdout.strip():
            return Path(answer.stdout.strip().splitlines()[-1])
        reason = answer.stderr.strip().rpartition("\n")[2]
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    raise CouldNotRun(f"{python} could not find NNPDF's theory cards ({reason}); {_ADVICE}")
