"""Random right fits that rounding makes hard to judge."""

import pytest
from support import ROOT

from n3check.launch.pool import Pool


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw", [3381, 3402], ids=["noise has no bias", "all twins share the sign of noise"]
)
def test_a_right_fit_agrees(draw, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from right_fits import check_draw

    with Pool() as pool:
        assert check_draw(pool, draw)["not_passed"] == {}
