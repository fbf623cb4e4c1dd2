"""Runcards as people write them, and the messages for those that are wrong."""

import pytest
from support import BASIC, problem_of

import n3check
from n3check.formats.runcard.reader import SHIPPED, load_runcard, parse_overrides


@pytest.fixture
def card(tmp_path):
    def write(content):
        path = tmp_path / "card.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def edited(old, new):
    assert old in BASIC
    return BASIC.replace(old, new, 1)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + BASIC.encode(),
        BASIC.replace("\n", "\r\n"),
        BASIC.encode("utf-16"),
        ("# Müller\n" + BASIC).encode("cp1252"),
        "---\n" + BASIC,
        edited("1.0e-2", "1e-2"),
        edited("epochs: 450", "epochs: 4.5e2"),
        edited("replicas: 1-4", "replicas: [1, 2-4]"),
        BASIC + "maxcores: 4\nparallel_models: true\nsave: weights.h5\n",
    ],
    ids=range(9),
)
def test_ordinary_variations_read_alike(card, content):
    assert load_runcard(card(content)).card == load_runcard("basic.yml").card


BAD = {
    "is empty": "# nothing\n",
    "not a runcard": "- a list\n",
    "not a text file": b"\x89HDF\0\0",
    "not valid YAML at line": edited("[15, 10, 8]", "[15, 10, 8"),
    "duplicate key": BASIC + "nnseed: 5\n",
    "nnseed: is missing": edited("nnseed: 4\n", ""),
    "parameters.epochs: must be a valid integer": edited("epochs: 450", "epochs: many"),
    "parameters.epochs: must be greater": edited("epochs: 450", "epochs: 0"),
    "genrep: must be true or false": edited("genrep: true", "genrep: 2"),
    r"dataset_inputs\[0\].frac": edited("frac: 0.75", "frac: 75"),
    "learning_rate": edited("1.0e-2", ".nan"),
    "n3check.replica: unknown key; did you mean 'replicas'": edited("replicas:", "replica:"),
    "did you mean 'stopping_delta'": edited("stopping_delta", "stoping_delta"),
    "n3check.replicas: '0-3'": edited("1-4", "0-3"),
    "did you mean 'Nadam'": edited("Nadam", "Nadm"),
    "n3check.tolerances: needs a positive": edited("replicas: 1-4", "tolerances: {}"),
    "no point to train on": edited("diagonal_basis: false", "diagonal_frac: 0"),
    "no-break spaces": edited("data: toy-lo", "data:\N{NO-BREAK SPACE}toy-lo"),
    "parameters.dropout": edited("epochs: 450", "epochs: 450\n  dropout: 1.0"),
    "QED fits.*--subject n3fit": BASIC + "fiatlux: {luxset: any}\n",
    "fitbasis.*polarised.*--subject n3fit": edited("EVOL", "POLARIZED_EVOL"),
    "sum_rules.*polarised.*--subject n3fit": BASIC + "sum_rules: TSR\n",
    "faketheoryid.*absent when the bundle toy-lo": BASIC
    + "closuretest: {fakedata: false, faketheoryid: 7}\n",
    "dense_per_flavour.*--subject n3fit": edited(
        "layer_type: dense", "layer_type: dense_per_flavour"
    ),
    "closuretest": BASIC + "closuretest: {fakedata: true}\n",
    "theorycovmatconfig": BASIC + "theorycovmatconfig: {point_prescriptions: [3 point]}\n",
    "the last width is 7": edited("10, 8]", "10, 7]"),
    "theory.theoryid: is 700, but the bundle": edited("theoryid: toy-lo", "theoryid: 700"),
    "did you mean 'SLAC_NC_NOTFIXED_P_EM-F2'": edited("NOTFIXED_P_EM-F2", "NOTFIXED_P_EM_F2"),
    "n3check.data: absent.h5: no such bundle": edited("data: toy-lo", "data: absent.h5"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_runcard_is_refused_by_file_and_key(card, message):
    with pytest.raises(n3check.BadInput, match=rf"(?s)card\.yml: .*{message}"):
        n3check.check(card(BAD[message]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checks": "loses"}, "did you mean 'losses'"),
        ({"checks": []}, "must not be empty"),
        ({"fault": "shared-clipnorm"}, "did you mean 'shared-clip-norm'"),
        ({"replicas": [1, 1]}, "twice"),
        ({"replicas": "8-1"}, "count upwards"),
        ({"backend": "torch"}, "choose from: tensorflow, jax"),
        ({"overrides": {"parameters.epoch": 5}}, "did you mean 'epochs'"),
        ({"overrides": {"dataset_inputs.9.frac": 1}}, "list of 6"),
    ],
)
def test_a_bad_argument_is_refused(arguments, message):
    with pytest.raises(n3check.BadInput, match=message):
        n3check.check("basic.yml", **arguments)


def test_overrides_are_yaml():
    texts = ["parameters.nodes_per_layer=[3, 4, 8]", "dataset_inputs[1].frac=5e-1", "genrep=false"]
    loaded = load_runcard("basic.yml", parse_overrides(texts)).card
    assert loaded.parameters.nodes_per_layer == [3, 4, 8]
    assert [entry.frac for entry in loaded.dataset_inputs[:3]] == [0.75, 0.5, 0.75]
    assert loaded.genrep is False


def test_sum_rules_are_read_at_the_top_level_unless_fitting_has_them(card):
    above = load_runcard(card(BASIC + "sum_rules: false\n"))
    assert (above.card.fitting.sum_rules, above.notes) == ("NONE", ())
    both = load_runcard("basic.yml", {"sum_rules": "MSR", "fitting.sum_rules": "VSR"})
    assert both.card.fitting.sum_rules == "VSR"
    assert both.ignored == (("sum_rules", "dropped"),)


def test_a_closure_test_without_fake_data_is_the_plain_fit(card):
    loaded = load_runcard(card(BASIC + "closuretest: {fakedata: false, fakepdf: any}\n"))
    assert (loaded.card, loaded.notes) == (load_runcard("basic.yml").card, ())


def test_a_real_key_is_not_taken_for_a_typo(card):
    text = edited("{theoryid: toy-lo}", "{theoryid: toy-lo, theoryids: [1, 2]}")
    loaded = load_runcard(card(text + "dataset_input: {dataset: ANY}\n"))
    assert [key.path for key in loaded.ignored] == ["theory.theoryids", "dataset_input"]


def test_a_key_of_nobody_is_noted(card):
    (note,) = load_runcard(card(BASIC + "my_label: 3\n")).notes
    assert "my_label" in note


def test_a_bare_name_is_looked_up_here_then_in_runcards_then_in_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_runcard("basic.yml").card.nnseed == 4
    (tmp_path / "runcards").mkdir()
    for seed, folder in ((5, tmp_path / "runcards"), (6, tmp_path)):
        (folder / "basic.yml").write_text(edited("nnseed: 4", f"nnseed: {seed}"))
        assert load_runcard("basic.yml").card.nnseed == seed


@pytest.mark.parametrize(
    "path",
    sorted(set(SHIPPED.glob("*.yml")) - {SHIPPED / "minibatch.yml"}),
    ids=lambda path: path.name,
)
def test_a_shipped_runcard_needs_only_the_built_in_data(path):
    assert problem_of(path).origin["theoryid"] == "toy-lo"
    assert not load_runcard(path).notes
