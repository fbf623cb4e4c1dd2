"""`--dry-run`, and what is refused before n3fit starts."""

import pytest
from in_process import n3check
from support import BASIC

CARD = "fitting: {}\ntrial_specs: {hyperscan: a}\nparameters: {threshold_chi2: 3}\n"
SCAN = "kfold: {partitions: [a]}\nhyperscan_config: {a: 1}\n"


@pytest.fixture
def run(tmp_path):
    def run(text, *options):
        (tmp_path / "card.yml").write_text(text)
        return n3check("run", tmp_path / "card.yml", "--subject", "n3fit", *options)

    return run


def test_a_runcard_without_an_optimizer_is_left_to_n3fit(run, tmp_path):
    ended = run(CARD, "--dry-run", "--replicas", "3-5", "--out", tmp_path / "out")
    assert ended.status == 0
    assert "replicas    3-5" in ended.text
    assert not (tmp_path / "out").exists()


def test_a_scan_adds_its_checks_unless_they_are_chosen(run):
    assert "trajectory, folds, merit\n" in run(CARD + SCAN, "--dry-run", "--hyperopt", "2").text
    assert "merit" not in run(CARD + SCAN, "--dry-run", "--hyperopt", "2", "--checks", "nan").text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("fitting: {}", (), "parameters: is missing"),
        (CARD, ("--hyperopt", "2"), "hyperscan_config: is missing"),
        (CARD + SCAN, ("--hyperopt", "0"), "must be a number of trials"),
        (CARD + SCAN, ("--hyperopt", "1", "--reference", "independent"), "has no folds"),
    ],
)
def test_what_cannot_run_is_refused(run, text, options, message):
    ended = run(text, "--dry-run", *options)
    assert (ended.status, message in ended.text) == (2, True), ended.text


@pytest.mark.parametrize("options", [("--backend", "torch"), ("--conditions", "all")])
def test_a_dry_run_refuses_what_the_run_would(options):
    assert n3check("run", "quick.yml", "--dry-run").status == 0
    assert n3check("run", "quick.yml", "--dry-run", *options).status == 2


def test_every_refused_and_ignored_key_is_listed_at_once(tmp_path):
    text = BASIC.replace("layer_type: dense", "layer_type: dense_per_flavour")
    (tmp_path / "card.yml").write_text(f"{text}\nfiatlux: {{a: 1}}\nnnsead: 1\nnorm_threshold: 4\n")
    ended = n3check("run", tmp_path / "card.yml", "--dry-run", "--set", "parameters.epochs=0")
    keys = [line.replace(":", "").split()[:2] for line in ended.text.splitlines()[1:]]
    refused = ["fiatlux", "nnsead", "parameters.epochs", "parameters.layer_type"]
    assert ended.status == 2
    assert keys == [*(["refused", key] for key in refused), ["ignored", "norm_threshold"]]


def test_dense_per_flavour_cannot_be_stacked(run):
    text = "parameters: {layer_type: dense_per_flavour}"
    for ended, status in ((run(text), 2), (run(text, "--dry-run"), 0)):
        assert ended.status == status
        assert "cannot stack dense_per_flavour" in ended.text
        assert "parallel_models" not in ended.text
