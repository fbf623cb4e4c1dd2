"""Feature scaling, a free V15, dropout and loaded weights."""

import shutil

import h5py
import numpy as np
import pytest
from support import assert_agreement, problem_of, sides_of

import n3check
from n3check.checks.suite import run_check
from n3check.core.errors import BadInput
from n3check.fits.pdf.scaling import pooled_nodes, scaled
from n3check.fits.pdf.single_dropout import kept
from n3check.formats.bundle import Observable, Table
from n3check.formats.runcard.reader import SHIPPED, load_runcard
from n3check.formats.runcard.schema import BASES
from n3check.launch.worker import VOCABULARY

SHORT = {"parameters.epochs": 4, "n3check.replicas": "3-4"}
TRIALS = {"trial_specs.override.epochs": 4}


def observable(*grids):
    tables = [Table(np.array(x), np.array([[1]]), np.ones((1, 1, len(x)))) for x in grids]
    return Observable("NULL" if len(tables) == 1 else "RATIO", tuple(tables))


def test_a_grid_counts_once_only_where_all_its_neighbours_have_it():
    a, b = [0.1, 0.5], [0.2]
    assert pooled_nodes([[observable(a, a), observable(a)], [observable(a)]]).tolist() == a + a
    assert pooled_nodes([[observable(a, a), observable(a, b)]]).tolist() == a + a + b


def test_scaling_follows_the_ranks_of_the_nodes():
    pool = np.array([1e-3, 0.1, 0.1, 0.5, 1.0])
    x = np.array([1e-9, 1e-3, 0.1, 0.5, 1.0])
    np.testing.assert_allclose(scaled(x, pool, 6), 2 * np.array([0, 0.2, 0.6, 0.8, 1]) - 1)
    assert scaled(x, pool, 2)[2] != pytest.approx(0.2)  # it is no knot then
    assert np.all(np.diff(scaled(np.logspace(-9, 0), pool, 100)) > 0)


def test_dropout_masks_have_their_rate_and_are_independent():
    masks = [kept(seed, epoch, 0.2, 2000, 25) for seed in (0, 1, 2) for epoch in (0, 1, 2)]
    masks += [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    rows = np.reshape(masks, (len(masks), -1))
    np.testing.assert_allclose(rows.mean(axis=1), 0.8, atol=0.008)  # 4.5 standard errors
    np.testing.assert_allclose(np.corrcoef(rows), np.eye(len(rows)), atol=0.02)


@pytest.mark.parametrize(
    ("runcard", "overrides", "message"),
    [
        ("nnpdf41.yml", {"fitting.basis.1.largex": [1, 2]}, r"basis\[1\].largex: must be left out"),
        ("nnpdf41.yml", {"parameters.feature_scaling_points": None}, "largex: is missing"),
        ("nnpdf41.yml", {"parameters.feature_scaling_points": 1}, "points: must be greater"),
        ("quick.yml", {"fitting.fitbasis": "CCBAR_ASYMM"}, "needs one entry for each of .* v15"),
        ("quick.yml", {"load": True}, "load: must be a name or false"),
        ("quick.yml", {"load": "a.h5", "load_weights_from_fit": "b"}, "together"),
        ("quick.yml", {"load": "absent.h5"}, "load: absent.h5: no such file"),
        ("quick.yml", {"load": "quick.yml"}, "not a file of n3fit's weights"),
        ("quick.yml", {"load_weights_from_fit": "no/fit"}, "filter.yml: cannot be read"),
    ],
)
def test_bad_keys_are_refused(runcard, overrides, message):
    with pytest.raises(BadInput, match=message):
        problem_of(runcard, overrides)


def test_dropout_is_refused_beside_n3fit_whose_masks_are_its_own():
    keys = {"parameters.dropout": 0.1, "n3check.data": None}
    keys |= {"theory.theoryid": 700, "datacuts.t0pdfset": "any"}
    with pytest.raises(BadInput, match="--reference n3fit"):
        n3check.check("basic.yml", subject="n3fit", reference="independent", overrides=keys)


def test_a_fit_without_these_features_has_none_of_them_in_its_settings():
    names = ("load", "feature_scaling", "nnpdf41")
    assert not [key for key in problem_of().settings if any(name in key for name in names)]


@pytest.mark.parametrize(
    ("overrides", "usual"),
    [({}, True), ({"parameters.dropout": 0.1}, False), ({"sum_rules": "ALLBUTCSR"}, False)],
)
def test_an_older_worker_is_sent_a_field_that_it_must_refuse(overrides, usual):
    text = VOCABULARY.encode(load_runcard("basic.yml", overrides).card).text.decode()
    assert ('"nnpdf41_model"' in text.rpartition('"defaults"')[2]) == usual


def save_weights(path, seed, widths=(2, 3, 8)):
    """A file as n3fit saves one, with the exponents 0.5, 0.51 and so on. Returns its layers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random, layers = np.random.default_rng(seed), []
    with h5py.File(path, "w") as file:
        for name, shape in zip(("dense", "dense_1"), (widths[:2], widths[1:]), strict=True):
            for place in (0, 1):
                layers.append(random.normal(size=shape[place:]).astype("float32"))
                key = f"layers/meta_model/layers/meta_model/layers/{name}/vars/{place}"
                file[key] = layers[-1]
        for place in range(16):
            file[f"layers/preprocessing/vars/{place}"] = [[0.5 + place / 100]]
    return np.concatenate([array.ravel() for array in layers])


@pytest.fixture
def saved_fit(tmp_path):
    layers = {
        n: save_weights(tmp_path / "fit" / "nnfit" / f"replica_{n}" / "w.weights.h5", n)
        for n in (3, 4)
    }
    (tmp_path / "fit" / "filter.yml").write_text("save: w.h5\n")
    return str(tmp_path / "fit"), layers


def test_a_file_beside_the_runcard_serves_all_replicas_with_trainable_exponents_first(tmp_path):
    save_weights(tmp_path / "w.h5", 0)
    card = shutil.copy(SHIPPED / "quick.yml", tmp_path)
    problem = problem_of(card, {"load": "w.h5", "fitting.basis.0.trainable": False})
    assert [entry.fl for entry in problem.card.fitting.basis if entry.trainable] == ["g", "v"]
    for weights in map(problem.loaded_weights, (1, 77)):
        found = [weights[name][0] for name in ("alpha/g", "beta/g", "alpha/sng", "beta/sng")]
        assert found == pytest.approx([0.5, 0.51, 0.54, 0.55])


def test_settings_follow_the_loaded_numbers_and_not_the_file_name(tmp_path):
    def settings(name, seed):
        save_weights(tmp_path / name, seed)
        return problem_of("quick.yml", {"load": str(tmp_path / name)}).settings

    assert settings("a.h5", 0) == settings("b.h5", 0) != settings("a.h5", 1)


def test_weights_of_another_network_or_too_few_replicas_are_refused(tmp_path, saved_fit):
    save_weights(tmp_path / "w.h5", 0, (2, 4, 8))
    with pytest.raises(BadInput, match=r"dense_0/kernel has shape \(2, 4\), .* has \(2, 3\)"):
        problem_of("quick.yml", {"load": str(tmp_path / "w.h5")})
    with pytest.raises(BadInput, match="no weights of replica 5-6"):
        problem_of("quick.yml", {"load_weights_from_fit": saved_fit[0]})


@pytest.mark.keras
def test_each_replica_starts_from_its_own_saved_weights(saved_fit):
    folder, layers = saved_fit
    sides = sides_of(problem_of("quick.yml", SHORT | {"load_weights_from_fit": folder}))
    assert run_check("inputs", sides).status == "pass"
    for number, saved in layers.items():
        np.testing.assert_array_equal(sides.starts[number].state[: saved.size], saved)


@pytest.mark.keras
def test_both_sides_agree_on_all_features_in_a_stack_that_is_trained_in_blocks():
    sides = assert_agreement(
        problem_of("nnpdf41.yml", TRIALS | {"n3check.replicas": "3,2,4,6,8,10,12"})
    )
    assert not [name for name in sides.trace.layout.trainable if name.startswith("beta")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rules"),
    [("CCBAR_ASYMM", "ALL"), ("CCBAR_ASYMM_FLAVOUR", "VSR"), ("FLAVOUR", "ALLBUTCSR")],
)
def test_both_sides_agree_on_the_other_bases_with_a_v15(name, rules):
    keys = {
        "fitting.fitbasis": name,
        "fitting.sum_rules": rules,
        "fitting.basis": [{"fl": fl, "smallx": [0.4, 0.9]} for fl in BASES[name]],
        "trial_specs.override.nodes_per_layer": [6, 5, len(BASES[name])],
        "double_precision": True,
    }
    sides = assert_agreement(problem_of("nnpdf41.yml", TRIALS | keys))
    invariants = sides.trace.replicas[3].invariants
    assert ("valence sum rule v15" in invariants) == (rules != "ALLBUTCSR")


@pytest.mark.slow
def test_a_dead_network_that_dropout_keeps_training_has_no_sum_rule_on_either_side():
    keys = {
        "nnseed": 1101759897,
        "n3check.replicas": "359",
        "dataset_inputs": [{"dataset": "SLAC_NC_NOTFIXED_P_EM-F2", "variant": "legacy"}],
        "parameters.nodes_per_layer": [7, 2, 8],
        "parameters.activation_per_layer": ["softplus", "relu", "linear"],
        "parameters.initializer": "glorot_uniform",
        "parameters.optimizer": {"optimizer_name": "Nadam", "learning_rate": 0.00342},
        "parameters.epochs": 1,
        "diagonal_basis": True,
        "parameters.dropout": 0.0195,
        "trvlseed": 857917503,
        "mcseed": 0,
    }
    result = run_check("losses", sides_of(problem_of("basic.yml", keys)))
    assert result.status == "pass", result
    assert any("not finite, in the reference too" in str(entry) for entry in result.account)
