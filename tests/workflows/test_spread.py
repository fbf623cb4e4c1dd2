"""`n3check spread`: its statistics against known answers, and the command."""

from pathlib import Path

import numpy as np
import pytest
from in_process import n3check
from matplotlib.image import imread
from scipy import stats
from support import read_report

from n3check.workflows.spread import statistics

NOISE = np.array([-1.5, -0.5, 0.5, 1.5, -1.0, 0.0, 1.0, 0.0]) / 100


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("seeds", [4, 20])
def test_intervals_cover_a_gaussian_difference(seeds, paired):
    draws = np.random.default_rng(seeds).normal(size=(2000, 2, seeds))
    found = [statistics.difference(a + 0.5, b, paired=paired).interval for a, b in draws]
    assert 0.93 <= np.mean([low <= 0.5 <= high for _, low, high in found]) <= 0.97


@pytest.mark.parametrize("seeds", [4, 20])
def test_intervals_cover_every_rate(seeds):
    _, low, high = np.transpose([statistics.rate(k, seeds) for k in range(seeds + 1)])
    rates = np.linspace(0, 1, 201)[:, None]
    chances = stats.binom.pmf(np.arange(seeds + 1), seeds, rates)
    assert np.sum(chances * ((low <= rates) & (rates <= high)), axis=1).min() >= 0.95


def test_textbook_answers():
    a, b = np.array([1.0, 2, 4, 8]), np.array([0.0, 1, 1, 3])
    for paired, known in (
        (False, stats.ttest_ind(a, b, equal_var=False)),
        (True, stats.ttest_rel(a, b)),
    ):
        found = statistics.difference(a, b, paired=paired)
        assert (*found.interval[1:], found.p_value) == pytest.approx(
            (*known.confidence_interval(), known.pvalue)
        )
    assert statistics.rate(0, 20).high == pytest.approx(1 - 0.025 ** (1 / 20))
    assert statistics.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    # Cohen's tables, for an effect of half a deviation.
    assert statistics.seeds_needed(0.5, np.sqrt(2), paired=False) == 64
    assert statistics.seeds_needed(0.5, 1, paired=True) == 34


@pytest.fixture
def setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def setting(name, results):
        (tmp_path / name).mkdir()
        for seed, result in enumerate(results):
            losses = [5, 5, 0.5, result, result]
            rows = "".join(f"{epoch},{loss},{loss}\n" for epoch, loss in enumerate(losses))
            (tmp_path / name / f"{seed}.csv").write_text("epoch,loss,val_loss\n" + rows)
        return name

    return setting


def test_a_difference_is_real_only_beyond_the_noise(setting):
    base, near, far = (setting(f"lr={s}", 1 + s + NOISE) for s in (0, 0.005, 0.05))
    status, text = n3check("spread", base, near)
    assert (status, "within the seed noise" in text) == (0, True)
    assert n3check("spread", base, near, "--effect", "5%").status == 0
    assert n3check("spread", base, near, "--effect", "0.01").status == 125
    status, text = n3check("spread", f"a={base}/*.csv", f"b={far}")
    assert status == 1
    assert "b against a: +0.05 (+5.0%)" in text


def test_pairs_show_a_difference_that_the_noise_hides(setting):
    base, other = setting("a", 1 + NOISE), setting("b", 1.005 + 1.1 * NOISE)
    assert [n3check("spread", base, other, *flag).status for flag in ((), ("--paired",))] == [0, 1]


def test_seeds_that_diverge_are_counted_and_not_averaged(setting, tmp_path):
    base, other = (
        setting("a", 1 + NOISE),
        setting(r"$\x{$", [0.99, 1.01, 900, np.inf, *[np.nan] * 4]),
    )
    status, text = n3check("spread", base, other, "--out", "out")
    assert (status, "6 of 8 against 0 of 8: real" in text) == (1, True)
    report = read_report(tmp_path / "out")
    assert report["checks"]["difference"]["status"] == "pass"
    assert report["settings"][1]["mean"]["estimate"] == pytest.approx(1)
    assert report["settings"][1]["divergence_rate"]["estimate"] == 0.75
    assert imread(tmp_path / "out/spread.png").std() > 0.05


def test_seeds_without_noise_settle_nothing(setting):
    base, other = setting("a", [1, 1, 1]), setting("b", [2, 2, 2])
    status, text = n3check("spread", base, other)
    assert (status, "all seeds give the same value" in text) == (125, True)
    assert "0.5 ± 0" in n3check("spread", base, other, "--take", "min").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a missing", "missing: no such folder"),
        ("a/0.csv a/1.csv", "wildcard in quotes"),
        ("a a", "two settings have this name"),
        ("a b --paired", "a has 2, b has 3"),
        ("a b --metric los", "did you mean 'loss'"),
        ("a b --effect nan", "expected a positive number"),
        ("a b --replicas 1-4", "applies only to runcards"),
        ("a quick.yml", "all runcards or all logs"),
        ("quick.yml --vary parameters.epochs=5", "two or more different values"),
        ("quick.yml --vary parameters.epochs=5,-1", "parameters.epochs"),
        ("quick.yml sgd.yml --replicas 3", "two or more"),
    ],
)
def test_bad_input_is_named(setting, arguments, message):
    setting("a", [1, 2]), setting("b", [1, 2, 3])
    status, text = n3check("spread", *arguments.split())
    assert (status, message in text) == (2, True), text


@pytest.mark.keras
def test_the_replicas_of_a_runcard_are_its_seeds(tmp_path):
    vary = "parameters.optimizer.learning_rate=0.02,1e6"
    arguments = ("quick.yml", "--vary", vary, "--replicas", "1-5", "--out", tmp_path)
    assert n3check("spread", *arguments).status == 1
    report = read_report(tmp_path)
    steady, wild = report["settings"]
    assert (report["metric"], report["paired"]) == ("validation chi2", True)
    assert len({seed["value"] for seed in steady["seeds"]}) == 5
    assert [s["divergence_rate"]["estimate"] for s in (steady, wild)] == [0, 1]


BASE, SAME = 0.5 + NOISE, 0.5 + NOISE[::-1] + 0.001


def table(name, header, *columns, seeds=range(8)):
    rows = zip(seeds, *columns, strict=False)
    Path(name).write_text("".join(f"{','.join(map(str, row))}\n" for row in [[header], *rows]))
    return name


@pytest.mark.parametrize(("gain", "status"), [(0, 0), (0.05, 1)])
def test_a_table_has_a_row_for_each_seed(setting, gain, status):
    new, names = SAME + gain, ["a"] * 8 + ["b"] * 8
    both = {"seeds": [*range(8)] * 2}
    for arguments in (
        [table("a.csv", "seed,acc", BASE), table("b.csv", "seed,acc", new)],
        [table("wide.csv", "seed,a,b", BASE, new)],
        [table("long.csv", "seed,optimizer,acc", names, [*BASE, *new], **both)],
        [table("lr.csv", "seed,lr,acc", [1] * 8 + [2] * 8, [*BASE, *new], **both), "--by", "lr"],
    ):
        ended = n3check("spread", *arguments)
        assert (ended.status, f"{gain + 0.001:+.4g} (" in ended.text) == (status, True), ended.text
    assert "--by" in n3check("spread", "lr.csv").text


def test_a_row_of_means_is_no_seed(setting):
    with_summary = table(
        "b.csv", "seed,acc", [*SAME + 0.03, 0.53, 0.01], seeds=[*range(8), "mean", "std"]
    )
    assert n3check("spread", table("a.csv", "seed,acc", BASE), with_summary).status == 1


def test_one_run_is_judged_against_several(setting):
    base, near, far = setting("a", 1 + NOISE), setting("b", [1.02]), setting("c", [1.03])
    assert [n3check("spread", base, f"{one}/0.csv").status for one in (near, far)] == [0, 1]
    draws = np.random.default_rng(0).normal(size=(2000, 5))
    found = [statistics.difference(own[:1], own[1:], paired=False).p_value for own in draws]
    assert 0.035 < np.mean(np.array(found) < 0.05) < 0.065


def test_seeds_are_paired_by_their_numbers(setting):
    values = 1 + np.arange(9) / 10
    base = table("a.csv", "seed,loss", values)
    later = table("b.csv", "seed,loss", values[1:] + NOISE / 100, seeds=range(1, 9))
    assert n3check("spread", base, later, "--paired").status == 0
    few = table("c.csv", "seed,loss", values + 0.001 * (-1) ** np.arange(9), seeds=[0, 1, 20, 21])
    assert n3check("spread", base, few, "--paired").status == 125


@pytest.mark.parametrize("wild", [[1e200, 1e250], [1e9, 1e54], [1e9], [np.nan] * 4])
def test_seeds_that_ran_away_are_never_noise(setting, wild):
    other = table("b.csv", "seed,loss", [*wild, *SAME])
    assert n3check("spread", table("a.csv", "seed,loss", BASE), other).status == 125


@pytest.mark.parametrize("content", ["", "epoch,loss,val_loss\n0,5,5\n"])
def test_a_seed_that_crashed_is_not_passed_over(setting, content):
    base, other = setting("a", 1 + NOISE), setting("b", 1 + NOISE[::-1])
    Path("b/3.csv").write_text(content)
    status, text = n3check("spread", base, other)
    assert (status, "b/3.csv" in text) == (125, True), text


def test_the_validation_loss_is_told_by_whole_words(setting):
    for header, answer in (
        ("loss,value_loss", "--metric"),
        ("value_loss,val_loss", "val_loss, with"),
        ("test_loss,val_loss_latest", "val_loss_latest, with"),
    ):
        Path(header).mkdir()
        for seed, result in enumerate(BASE):
            table(f"{header}/{seed}.csv", f"epoch,{header}", [2, 1], [2, result], seeds=(0, 1))
        assert answer in n3check("spread", header).text
