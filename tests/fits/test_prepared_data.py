"""Data that validphys prepares: the keys, a bundle with a made-up setup, and the real programs."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from support import DATA, ROOT, command, problem_of, read_report

from n3check.core.errors import BadInput
from n3check.core.quantity import VALIDATION_LOSS
from n3check.core.result import Divergence
from n3check.driver.subjects.stacked import StackedCase
from n3check.fits.pdf import source
from n3check.fits.pdf.source import load_data
from n3check.formats.bundle import PreparedGroup, Setup
from n3check.formats.bundle_file import read_bundle, write_bundle
from n3check.formats.runcard.reader import SHIPPED, content_of, load_runcard, read_content
from n3check.launch.worker import VOCABULARY

BASIC = read_content(SHIPPED / "basic.yml")
ENTRIES = BASIC["dataset_inputs"]
CLOSURE = {"fakedata": True, "fakenoise": True, "fakepdf": "any", "filterseed": 4}
INSTALLED = {"n3check.data": None, "theory.theoryid": 1, "datacuts.t0pdfset": "any"}


def loaded(keys, overrides=None):
    return load_runcard("basic.yml", INSTALLED | (overrides or {}), BASIC | keys)


@pytest.mark.parametrize(
    ("keys", "paths", "kinds"),
    [
        ({"closuretest": {"fakedata": False}, "use_cuts": "internal", "maxTau": None}, [], []),
        ({"closuretest": {"fakedata": False, "faketheoryid": 7}}, ["closuretest"], []),
        ({"use_weights_in_covmat": False, "label": 1}, [], ["unknown"]),
        ({"theory": {"t0theoryid": 2}, "label": 1}, ["theory.t0theoryid", "label"], ["handed"]),
        (
            {"norm_threshold": 4, "datacuts": {"norm_threshold": None}},
            ["norm_threshold", "datacuts.norm_threshold"],
            [],
        ),
        (
            {"datacuts": {"use_cuts": "fromintersection", "cuts_intersection_spec": []}},
            ["datacuts.use_cuts", "datacuts.cuts_intersection_spec"],
            [],
        ),
        (
            {
                "metadata_group": "custom_group",
                "dataset_inputs": [ENTRIES[0] | {"custom_group": 1}],
            },
            ["metadata_group", "dataset_inputs[0].custom_group"],
            [],
        ),
        ({"use_t0": False}, [], ["unfollowed"]),
        ({"use_cuts": False}, [], ["unfollowed"]),
        ({"fakedata": True}, [], ["unfollowed"]),
    ],
)
def test_keys_keep_their_sections_and_come_back_in_a_reproducer(keys, paths, kinds):
    runcard = loaded(keys)
    assert list(runcard.card.data_keys) == paths
    assert [key.kind for key in runcard.ignored] == kinds
    again = load_runcard("basic.yml", content=content_of(runcard.card))
    assert again.card.data_keys == runcard.card.data_keys


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"closuretest": True}, "closuretest: must be a section, not True"),
        ({"datacuts": {"maxTau": "big"}}, "datacuts.maxTau: must be a number"),
        (
            {"closuretest": CLOSURE | {"mcseed": 1}},
            "closuretest.mcseed: this key belongs in the top",
        ),
        ({"theory": {"closuretest": CLOSURE}}, "theory.closuretest: this key belongs in the top"),
        ({"theorycovmatconfg": {}}, "did you mean 'theorycovmatconfig'"),
    ],
)
def test_a_key_that_would_not_be_followed_is_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        loaded(keys)


@pytest.mark.parametrize(("keys", "usual"), [({}, True), ({"closuretest": CLOSURE}, False)])
def test_an_older_worker_is_sent_a_field_that_it_must_refuse(keys, usual):
    sent = json.loads(VOCABULARY.encode(loaded(keys).card).text)
    assert ("data_keys" in sent["defaults"]) == usual


def made_up(keys, scale=1.0):
    """The built-in data in two groups, whose χ² and pseudodata have covariances of their own."""
    card, plain = loaded(keys).card, load_data(load_runcard("basic.yml"), print)
    groups = []
    for name, members in (("even", plain.datasets[::2]), ("odd", plain.datasets[1::2])):
        sigma = 0.1 * np.concatenate([abs(dataset.central) for dataset in members])
        covariance = scale * np.outer(sigma, sigma) * (np.eye(len(sigma)) + 0.5)
        names = tuple(dataset.name for dataset in members)
        if card.diagonal_basis:
            values, vectors = np.linalg.eigh(covariance)
            matrices = {"rotation": vectors.T, "eigenvalues": values}
        else:
            matrices = {"covariance": covariance}
        groups.append(PreparedGroup(name, names, np.diag(sigma**2), **matrices))
    return replace(plain, setup=Setup(source._setup_keys(card), tuple(groups)))


@pytest.fixture
def stored(tmp_path):
    """Writes a runcard with these keys, and a bundle that was made with them."""

    def write(keys, scale=1.0):
        write_bundle(made_up(keys, scale), tmp_path / "data.h5")
        content = BASIC | keys | {"n3check": {"data": "data.h5", "replicas": "1-2"}}
        YAML(typ="safe").dump(content, tmp_path / "card.yml")
        return tmp_path / "card.yml"

    return write


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_fit_uses_the_groups_and_both_covariances_of_a_setup(stored, diagonal):
    keys = {"closuretest": CLOSURE, "diagonal_basis": diagonal}
    path = stored(keys)
    np.testing.assert_equal(asdict(read_bundle(path.with_name("data.h5"))), asdict(made_up(keys)))
    _, group = problem_of(path).groups
    assert (group.name, group.datasets[0].name) == ("odd", ENTRIES[1]["dataset"])
    sigma = 0.1 * abs(group.central)
    np.testing.assert_allclose(group.sampling, np.diag(sigma))
    # One sigma in every point, under correlations of 1 + 1/2 on the diagonal and 1/2 elsewhere.
    chi2 = np.sum((group.whitening @ sigma) ** 2)
    assert chi2 == pytest.approx(len(sigma) / (1 + len(sigma) / 2))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"closuretest.filterseed": 5}, "closuretest.filterseed: is 5, but was 4 when"),
        ({"closuretest": None}, "closuretest: is absent, but was {"),
        ({"norm_threshold": 4}, "norm_threshold: is 4, but was absent"),
        ({"dataset_inputs": ENTRIES[:1]}, r"dataset_inputs\[1\]: is absent"),
        ({"dataset_inputs": ENTRIES[::-1]}, r"dataset_inputs\[0\]: is "),
        ({"dataset_inputs.1.weight": 7}, r"dataset_inputs\[1\].weight: is 7"),
        ({"diagonal_basis": True}, "diagonal_basis: is true, but was false"),
        ({"use_t0_sampling": False}, "use_t0_sampling: is false"),
        ({"n3check.data": "toy-lo"}, "closuretest: is .*, but was absent when the bundle toy-lo"),
    ],
)
def test_a_bundle_stands_in_for_no_other_keys(stored, overrides, message):
    with pytest.raises(BadInput, match=message):
        problem_of(stored({"closuretest": CLOSURE}), overrides)


def test_a_once_tolerated_key_is_followed_only_if_the_bundle_has_a_setup(stored):
    path = stored({"norm_threshold": 4})
    assert not load_runcard(path).ignored
    assert problem_of(path).groups[0].name == "even"
    assert load_runcard(path, {"n3check.data": "toy-lo"}).ignored[0].kind == "unfollowed"
    assert problem_of(path, {"n3check.data": "toy-lo"}).settings == problem_of().settings


def test_settings_and_digest_tell_prepared_data_apart(stored):
    plain, closure = problem_of(), problem_of(stored({"closuretest": CLOSURE}))
    added = dict(item for item in closure.settings.items() if item[0] not in plain.settings)
    assert added == {f"closuretest.{key}": value for key, value in CLOSURE.items()}
    wider = problem_of(stored({"closuretest": CLOSURE}, scale=1.01))
    assert len({plain.data_digest, closure.data_digest, wider.data_digest}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"members": ("other",)}, "each dataset once"),
        ({"sampling": np.eye(1)}, "'sampling' of the group even has shape"),
        ({"covariance": None}, "'rotation' of the group even is missing"),
    ],
)
def test_a_setup_must_fit_the_datasets(changes, message):
    bundle = made_up({"closuretest": CLOSURE})
    first, second = bundle.setup.groups
    with pytest.raises(ValueError, match=message):
        replace(bundle, setup=Setup({}, (replace(first, **changes), second)))


def test_the_stored_sample_of_a_setup_opens():
    (group,) = read_bundle(DATA / "bundle-2.h5").setup.groups
    np.testing.assert_array_equal(group.covariance, 2 * group.sampling)


def test_fewer_datasets_are_prepared_anew_or_not_tried(stored, monkeypatch):
    keys = {"closuretest": CLOSURE}
    divergence = Divergence.of(
        replica=1, epoch=0, quantity=VALIDATION_LOSS, subject=1, reference=2, advice="", tolerance=0
    )
    from_file = StackedCase(load_runcard(stored(keys)))
    from_file.problem(None, print)
    assert from_file.cuts(divergence)[0] == []

    def installation(request, *_):
        if len(request["setup"]["runcard"]["dataset_inputs"]) < len(ENTRIES):
            raise BadInput(f"asked for {request['setup']['runcard']['closuretest']}")
        return made_up(keys)

    monkeypatch.setattr(source, "load_from_installation", installation)
    case = StackedCase(loaded(keys))
    case.problem(None, print)
    with pytest.raises(BadInput, match=r"asked for .*filterseed"):
        case.changed(case.cuts(divergence)[0][0]).problem(None, print)


@pytest.fixture
def features(nnpdf_folder, peer_environment, tmp_path, monkeypatch):
    for name, value in (peer_environment | {"N3CHECK_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return nnpdf_folder / "runcards" / "features"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "closure", "thcovmat", "together", "t0theoryid", "norm_threshold", "weights",
        "intersection", "custom_group", "faketheoryid", "thcovmat_sampling", "filter_rules",
        "maxTau", "filter_defaults",
    ],
)  # fmt: skip
def test_the_reference_equals_n3fit_only_with_the_keys(case, features, tmp_path):
    script = ROOT / "benchmarks" / "data_keys.py"
    words = [sys.executable, script, features, tmp_path, case, "--learning-rate", "1e-4"]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(f"{case}, replica") == 2


@pytest.mark.slow
def test_scale_variations_come_from_their_theories_and_are_watched(
    features, nnpdf_folder, tmp_path, monkeypatch
):
    """Theory 708 and its two variations borrow tables, such that only one variation differs."""
    yaml = YAML(typ="safe")
    for number, lender in ((708, 700), (704, 700), (712, 208)):
        tables = nnpdf_folder / f"theories/theory_{lender}"
        shutil.copytree(
            tables, tmp_path / f"theories/theory_{number}", copy_function=shutil.copyfile
        )
    profile = yaml.load(Path(os.environ["NNPDF_PROFILE_PATH"]))
    yaml.dump(profile | {"nnpdf_share": str(tmp_path)}, tmp_path / "profile.yaml")
    monkeypatch.setenv("NNPDF_PROFILE_PATH", str(tmp_path / "profile.yaml"))

    def data(theory, theory_covariance, notify=print):
        keys = {"theory.theoryid": theory, "theorycovmatconfig": theory_covariance}
        runcard = load_runcard(features / "thcovmat.yml", keys | {"diagonal_basis": False})
        return load_data(runcard, notify)

    config = {"point_prescriptions": ["3 point"], "pdf": "NNPDF40_nlo_as_01180"}
    config |= {"use_thcovmat_in_fitting": True, "use_thcovmat_in_sampling": False}
    central, varied = data(708, config), data(712, None)
    shift = np.hstack([b.t0 - a.t0 for a, b in zip(central.datasets, varied.datasets, strict=True)])
    (group,) = data(708, config, pytest.fail).setup.groups
    expected = np.outer(shift, shift) / 2  # validphys keeps it in single precision
    np.testing.assert_allclose(group.covariance - group.sampling, expected, rtol=1e-6, atol=1e-16)

    (tmp_path / "theories/theory_712/fastkernel/SLAC_NC_EM_P_F2.pineappl.lz4").unlink()
    with pytest.raises(BadInput, match="theorycovmatconfig: theory 712 has no FK table"):
        data(708, config)


@pytest.mark.slow
def test_a_failure_on_closure_data_shrinks_to_a_runcard_that_fails(features, tmp_path):
    options = ("--checks", "losses", "--replicas", "1-2", "--set", "parameters.epochs=2")
    options += ("--fault", "shared-clip-norm", "--out", tmp_path / "out")
    assert command("run", features / "closure.yml", *options).returncode == 1
    reproducer = read_report(tmp_path / "out")["reproducer"]
    assert reproducer["datasets"] == 1
    assert read_content(Path(reproducer["runcard"]))["closuretest"]["filterseed"] == 44
    assert command(*reproducer["command"].split()[1:], cwd=tmp_path).returncode == 1
