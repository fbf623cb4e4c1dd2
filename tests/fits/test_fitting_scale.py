"""Q0 and the active quarks come from a theory's card, and are never guessed."""

import re
import sys

import pytest
import yaml
from support import ROOT

from n3check.core.errors import BadInput, CouldNotRun
from n3check.fits.pdf.fitting_scale import fitting_scale

CARD = {
    "ID": 12000, "Q0": 1.65, "IC": 0,
    "mc": 1.51, "mb": 4.92, "mt": 172.5, "kcThr": 1.0, "kbThr": 1.0, "ktThr": 1.0,
}  # fmt: skip


def card_in(folder, **changes):
    (path := folder / "12_000.yaml").write_text(yaml.safe_dump(CARD | changes))
    return path


@pytest.mark.parametrize(
    ("changes", "quarks"),
    [
        ({}, 4),
        ({"Q0": 1}, 3),
        ({"Q0": 1, "IC": 1}, 4),
        ({"Q0": 1.51}, 4),
        ({"kcThr": 2.0}, 3),
        ({"Q0": 5.0}, 5),
        ({"Q0": 5.0, "kcThr": float("inf")}, 3),
        ({"Q0": 200.0}, 6),
    ],
)
def test_the_quarks_that_are_active(tmp_path, changes, quarks):
    assert fitting_scale("12000", card_in(tmp_path, **changes)) == ((CARD | changes)["Q0"], quarks)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ID": 7}, "card of theory 7, but the data are of theory 12000"),
        ({"Q0": None}, "Q0: a theory card needs a number"),
        ({"Q0": 0}, "Q0: must be positive"),
        ({"mb": "heavy"}, "mb: a theory card needs a number"),
    ],
)
def test_a_wrong_card_is_refused(tmp_path, changes, message):
    with pytest.raises(BadInput, match=message):
        fitting_scale("12000", card_in(tmp_path, **changes))


def test_the_built_in_scale_is_that_of_the_script_which_made_the_tables():
    script = (ROOT / "scripts" / "toy_evolution.py").read_text()
    q0, quarks = re.search(r"^Q0 = (\S+)", script, re.M), re.search(r'"init": \(Q0, (\d)', script)
    assert fitting_scale("toy-lo", None) == (float(q0[1]), int(quarks[1]))


def test_without_an_installation_nothing_is_guessed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("n3check.fits.pdf.installation.find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"needs the Q0 of theory 12000.*--theory-card"):
        fitting_scale("12000", None)


@pytest.mark.waits
def test_the_installation_is_asked_for_its_card(tmp_path, monkeypatch):
    monkeypatch.setattr("n3check.fits.pdf.fitting_scale.find_interpreter", lambda: sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "nnpdf_data.py").write_text(f"THEORY_CARDS_PATH = {str(tmp_path)!r}")
    card_in(tmp_path, Q0=1.25)
    assert fitting_scale("12000", None) == (1.25, 3)
    with pytest.raises(BadInput, match=r"theory 12, which .* lacks"):
        fitting_scale("12", None)
    (tmp_path / "nnpdf_data.py").write_text("raise ImportError('half installed')")
    with pytest.raises(CouldNotRun, match="half installed"):
        fitting_scale("12000", None)
