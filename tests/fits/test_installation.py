"""Reading an NNPDF installation: the front against a stand-in, the reader against validphys."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from n3check.core.errors import BadInput, CouldNotRun
from n3check.fits.pdf import installation
from n3check.fits.pdf.installation import find_interpreter, load_from_installation

pytestmark = pytest.mark.waits

ORIGIN = {
    "theoryid": 700,
    "t0pdfset": "NNPDF40_nlo_as_01180",
    "q2min": 3.49,
    "w2min": 12.5,
    "added_filter_rules": [],
    "drop_internal_rules": [],
}
NMC = "NMC_NC_NOTFIXED_P_EM-SIGMARED"
SLAC = "SLAC_NC_NOTFIXED_P_EM-F2"
NUTEV = "NUTEV_CC_NOTFIXED_FE_NU-SIGMARED"

# A validphys that does what the test asks when the reader imports it, and then exits.
STAND_IN = """
import json, os, sys, time
from pathlib import Path

home, folder = Path(__file__).parents[2], Path(sys.argv[1])
(home / "seen.partial").write_text(
    json.dumps({"pid": os.getpid(), "path": sys.path, "gpu": os.environ["CUDA_VISIBLE_DEVICES"]})
)
(home / "seen.partial").replace(home / "seen.json")
print("chatter")
exec((home / "action.py").read_text())
import numpy as np
np.save(folder / "x.npy", [0.5])
np.save(folder / "channels.npy", [[1]])
np.save(folder / "values.npy", [[[float((home / "table.dat").read_text())]]])
(folder / "answer.json").write_text((home / "answer.json").read_text())
os._exit(0)
"""


def dataset(name, variant=None, cfac=()):
    return {"name": name, "variant": variant, "cfac": list(cfac)}


def request_for(*datasets, positivity=(), integrability=(), **origin):
    return {
        "origin": ORIGIN | origin,
        "datasets": list(datasets),
        "positivity": list(positivity),
        "integrability": list(integrability),
    }


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class StandIn:
    """An installation with one positivity set, whose one number is in table.dat."""

    def __init__(self, home):
        self.home = home
        self.notes = []
        self.table = home / "table.dat"
        self.table.write_text("2")
        write_script(home / "site/validphys/__init__.py", STAND_IN)
        write_script(home / "bin/vp-setupfit", f"#!{sys.executable}\n")
        self.act("")
        self.answer()

    def act(self, code):
        (self.home / "action.py").write_text(code)

    def answer(self, operation="NULL", **extra):
        table = {key: {"npy": f"{key}.npy"} for key in ("x", "channels", "values")}
        fields = {"name": "POS", "observable": {"operation": operation, "tables": [table]}}
        answer = {
            "version": "4.1.5",
            "datasets": [],
            "penalties": [{"key": "positivity.posdatasets[0]", "fields": fields}],
            "watched": [str(self.table), str(self.home / "absent.dat")],
        }
        (self.home / "answer.json").write_text(json.dumps(answer | extra))

    def load(self, **origin):
        request = request_for(positivity=["POS"], **origin)
        bundle = load_from_installation(request, self.notes.append)
        assert bundle.origin == request["origin"]
        return bundle.penalties["POS"].tables[0].values.item()

    @property
    def seen(self):
        return json.loads((self.home / "seen.json").read_text())


@pytest.fixture
def no_validphys_here(monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)


@pytest.fixture
def stand_in(tmp_path, monkeypatch, no_validphys_here):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("N3CHECK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return StandIn(tmp_path)


def test_without_an_installation_both_ways_out_are_named(tmp_path, monkeypatch, no_validphys_here):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r'pip install "\.\[nnpdf\]".*n3check\.data'):
        load_from_installation(request_for(), print)


def test_this_python_is_preferred_if_it_has_validphys(tmp_path, monkeypatch):
    write_script(tmp_path / "site/validphys/__init__.py", "raise SystemExit")
    write_script(tmp_path / "bin/python", "")
    write_script(tmp_path / "bin/n3fit", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert find_interpreter() == sys.executable


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        ("#!{home}/env/python3.12 -E", "env/python3.12"),
        ("#!/usr/bin/env python3", "bin/python3"),
        ("#!/bin/sh", "bin/python"),
        ("#!{home}/moved/python", "bin/python"),
    ],
)
def test_python_of_a_command(first_line, expected, tmp_path, monkeypatch, no_validphys_here):
    for python in ("env/python3.12", "bin/python3", "bin/python"):
        write_script(tmp_path / python, "")
    write_script(tmp_path / "bin/n3fit", first_line.format(home=tmp_path) + "\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_interpreter() == str(tmp_path / expected)


def test_the_reader_is_kept_apart(stand_in, monkeypatch, capfd):
    monkeypatch.chdir(stand_in.home)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([".", "", "site"]))
    stand_in.load()
    path = {Path(entry).resolve() for entry in stand_in.seen["path"]}
    assert not path & {Path.cwd(), Path(installation.__file__).resolve().parent}
    assert stand_in.seen["gpu"] == "-1"
    assert capfd.readouterr() == ("", "")


def test_a_second_load_comes_from_the_cache(stand_in):
    assert stand_in.load() == 2
    stand_in.act("raise SystemExit(1)")
    assert stand_in.load() == 2
    assert len(stand_in.notes) == 1


def test_a_changed_source_replaces_the_entry(stand_in):
    stand_in.load()
    stand_in.table.write_text("3")
    assert stand_in.load() == 3
    assert len(list(stand_in.home.glob("cache/*"))) == 2


def test_a_source_that_changes_during_the_reading_is_not_cached(stand_in):
    stand_in.act("(home / 'table.dat').touch()")
    stand_in.load()
    assert not list(stand_in.home.glob("cache/*"))


def test_whatever_selects_the_data_invalidates_the_cache(stand_in, monkeypatch):
    stand_in.load()
    stand_in.load(q2min=10.0)
    (stand_in.home / "absent.dat").touch()
    stand_in.load()
    monkeypatch.setenv("LHAPDF_DATA_PATH", str(stand_in.home))
    stand_in.load()
    other = write_script(stand_in.home / "bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    write_script(stand_in.home / "bin/vp-setupfit", f"#!{other}\n")
    stand_in.load()
    assert len(stand_in.notes) == 5


@pytest.mark.parametrize(
    ("suffix", "content"), [("h5", b"\x89HDF"), ("json", b"[\xff"), ("json", b"7"), ("json", b"[]")]
)
def test_a_damaged_entry_is_rebuilt(suffix, content, stand_in):
    stand_in.load()
    next(stand_in.home.glob(f"cache/*.{suffix}")).write_bytes(content)
    assert stand_in.load() == stand_in.load() == 2
    assert len(stand_in.notes) == 2


def test_an_unwritable_cache_is_no_error(stand_in, monkeypatch):
    monkeypatch.setenv("N3CHECK_CACHE", str(stand_in.table / "cache"))
    assert stand_in.load() == 2


@pytest.mark.parametrize(("variable", "folder"), [("XDG_CACHE_HOME", "."), ("HOME", ".cache")])
def test_default_cache_folders(variable, folder, stand_in, monkeypatch):
    monkeypatch.delenv("N3CHECK_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(stand_in.home))
    stand_in.load()
    assert list((stand_in.home / folder / "n3check").glob("*.h5"))


def test_a_refusal_is_bad_input(stand_in):
    stand_in.answer(refusal="theory.theoryid: no")
    with pytest.raises(BadInput, match=r"^theory\.theoryid: no$"):
        stand_in.load()


def test_an_unsupported_operation_is_refused_by_name(stand_in):
    stand_in.answer(operation="PRODUCT")
    with pytest.raises(BadInput, match=r"^positivity\.posdatasets\[0\]\.dataset: .*POS.*PRODUCT"):
        stand_in.load()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("print('line\\n' * 99, flush=True); raise OSError('no disk')", "OSError: no disk$"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
    ],
)
def test_a_crash_shows_its_last_lines(action, message, stand_in):
    stand_in.act(action)
    with pytest.raises(CouldNotRun, match=message) as caught:
        stand_in.load()
    assert len(str(caught.value).splitlines()) < 15


def test_an_interrupt_leaves_nothing_behind(stand_in):
    stand_in.act(f"time.sleep(0.2); os.kill({os.getpid()}, {signal.SIGINT:d}); time.sleep(60)")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            stand_in.load()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - started < 30
    with pytest.raises(ProcessLookupError):
        os.kill(stand_in.seen["pid"], 0)
    assert not [*stand_in.home.glob("scratch/*"), *stand_in.home.glob("cache/*")]


def test_the_front_imports_nothing_heavy():
    code = "import sys, n3check.fits.pdf.installation; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "keras", "validphys"} & set(modules)


@pytest.fixture(scope="module")
def private(tmp_path_factory, nnpdf_folder, peer_environment):
    """The real validphys, with a theory 700 that tests may change and that has 208's tables too."""
    home = tmp_path_factory.mktemp("nnpdf")
    tables = home / "theories/theory_700/fastkernel"
    tables.mkdir(parents=True)
    sources = sorted(nnpdf_folder.glob("theories/theory_*/fastkernel/*"))
    for name, source in {source.name: source for source in sources}.items():
        if not name.startswith("HERA"):
            shutil.copyfile(source, tables / name)
    (tables / "DYE605.pineappl.lz4").write_bytes(b"damaged")
    shutil.copytree(nnpdf_folder / "lhapdf", home / "pdfs", copy_function=shutil.copyfile)
    yaml = YAML(typ="safe")
    profile = yaml.load(Path(peer_environment["NNPDF_PROFILE_PATH"]))
    yaml.dump(profile | {"nnpdf_share": str(home)}, home / "profile.yaml")
    return home, peer_environment | {
        "NNPDF_PROFILE_PATH": str(home / "profile.yaml"),
        "LHAPDF_DATA_PATH": str(home / "pdfs"),
        "N3CHECK_CACHE": str(home / "cache"),
    }


def use(environment, patch):
    for name, value in environment.items():
        patch.setenv(name, value)


REAL_REQUEST = request_for(
    dataset(NMC, "legacy"),
    dataset(SLAC, "legacy_dw"),
    dataset(NUTEV, "legacy_dw"),
    dataset(NUTEV, "legacy_dw", ["MAS"]),
    dataset("D0_Z0_1P96TEV_ZRAP", "legacy"),
    dataset("ATLAS_Z0_7TEV_49FB_HIMASS", "legacy"),
    positivity=["NNPDF_POS_2P24GEV_F2U", "POSF2DW"],
    integrability=["NNPDF_INTEG_3GEV_XT3"],
    added_filter_rules=[
        {"dataset": SLAC, "rule": "x > 1"},
        {"dataset": "D0_Z0_1P96TEV_ZRAP", "rule": "idat >= 3"},
        {"dataset": "NNPDF_POS_2P24GEV_F2U", "rule": "idat < 5"},
    ],
    drop_internal_rules=["ATLAS_Z0_7TEV_49FB_HIMASS"],
)


@pytest.fixture(scope="module")
def real(private, nnpdf_folder):
    with pytest.MonkeyPatch.context() as patch:
        use(private[1], patch)
        # Python would take this folder's lhapdf/ for the library.
        patch.chdir(nnpdf_folder)
        return load_from_installation(REAL_REQUEST, print)


def test_the_bundle_gives_n3fits_pseudodata(real, nnpdf_folder):
    """This depends on the cuts, the values, every uncertainty, t0 and the seed's name."""
    nmc = real.datasets[0]
    assert (nmc.experiment, nmc.process_type) == ("NMC", "DIS_NC")
    errors = nmc.systematics * np.where(nmc.multiplicative, (nmc.t0 / nmc.central)[:, None], 1)
    kinds = np.array(nmc.correlations)
    alone, shared = errors[:, kinds == "UNCORR"], errors[:, ~np.isin(kinds, ["UNCORR", "SKIP"])]
    covariance = np.diag(nmc.stat**2 + (alone**2).sum(axis=1)) + shared @ shared.T
    seed = np.random.RandomState(3303).randint(2**31)
    seed += int(hashlib.sha256(nmc.seed_name.encode()).hexdigest(), 16) % 10**8
    noise = np.random.default_rng(seed).normal(size=len(covariance))
    trace = np.load(nnpdf_folder / "fits/small_fixed_f64_sequential/trace/replica_1.npz")
    expected = trace["pseudodata"][-trace["group_sizes"][-1] :]
    obtained = nmc.central + np.linalg.cholesky(covariance) @ noise
    np.testing.assert_allclose(obtained, expected, rtol=1e-12)


def test_a_dataset_emptied_by_cuts_keeps_its_labels(real):
    slac = real.datasets[1]
    assert (slac.seed_name, slac.experiment) == ("SLACP_dwsh", "DEUTERON")
    assert slac.systematics.shape == (0, 3)


def test_c_factors_scale_tables_and_t0(real):
    plain, scaled = real.datasets[2:4]
    factors = scaled.t0 / plain.t0
    assert scaled.cfac == ("MAS",) and np.abs(factors - 1).max() > 0.01
    expected = plain.observable.tables[0].values * factors[:, None, None]
    np.testing.assert_allclose(scaled.observable.tables[0].values, expected, rtol=1e-10)


def test_a_one_point_denominator_is_not_cut(real):
    observable = real.datasets[4].observable
    assert observable.operation == "RATIO"
    assert [(len(t.values), t.hadronic) for t in observable.tables] == [(25, True), (1, True)]


def test_a_dropped_rule_keeps_every_point(real):
    assert real.datasets[5].observable.points == 13


def test_penalties_are_cut_and_keep_the_names_given(real):
    points = {name: observable.points for name, observable in real.penalties.items()}
    assert points == {"NNPDF_POS_2P24GEV_F2U": 5, "POSF2DW": 20, "NNPDF_INTEG_3GEV_XT3": 1}


def test_every_kind_of_source_is_watched(real, private, nnpdf_folder, monkeypatch):
    home, environment = private
    use(environment, monkeypatch)
    monkeypatch.chdir(nnpdf_folder)
    assert load_from_installation(REAL_REQUEST, pytest.fail).credit == real.credit
    watched = json.loads(next(home.glob("cache/*.json")).read_text())
    for ending in (
        "profile.yaml",
        "fastkernel/NMC_NC_EM_P_SIGMARED.pineappl.lz4",
        "cfactors/CF_MAS_NUTEV_CC_NU_FE_SIGMARED.dat",
        "theory_700/cfactor/CF_MAS_NUTEV_CC_NU_FE_SIGMARED.dat",
        "NMC_NC_NOTFIXED_P/metadata.yaml",
        "commondata/dataset_names.yml",
        "cuts/filters.yaml",
        "theory_cards/700.yaml",
        "NNPDF40_nlo_as_01180_0000.dat",
        "validphys/_version.py",
    ):
        assert any(path.endswith(ending) for path in watched), ending


GOOD = dataset(NMC, "legacy")
REFUSED = [
    (request_for(theoryid=40000000), "theory.theoryid", "vp-get theoryID 40000000"),
    (request_for(t0pdfset="absent"), "datacuts.t0pdfset", "vp-get pdf absent"),
    (request_for(GOOD, dataset(NMC[:-1])), "dataset_inputs[1].dataset", f"did you mean '{NMC}'?"),
    (request_for(dataset("zzz")), "dataset_inputs[0].dataset", "no dataset 'zzz'"),
    (request_for(dataset("NMC")), "dataset_inputs[0].dataset", f"{NMC}, variant: legacy"),
    (request_for(dataset(NMC, "old")), "dataset_inputs[0].variant", "choose from: "),
    (request_for(dataset(SLAC)), "dataset_inputs[0].variant", "needs a variant"),
    (request_for(dataset(NMC, "legacy", ["QCD"])), "dataset_inputs[0].cfac", "CF_QCD_"),
    (
        request_for(dataset("HERA_CC_318GEV_EM-SIGMARED", "legacy")),
        "dataset_inputs[0].dataset",
        "theory 700 has no FK table",
    ),
    (
        request_for(dataset("DYE605_Z0_38P8GEV_DW_PXSEC", "legacy")),
        "dataset_inputs[0].dataset",
        "damaged",
    ),
    (request_for(dataset("E143_NC_NOTFIXED_EP_G1")), "dataset_inputs[0].dataset", "polarised"),
    (request_for(dataset("NNPDF_POS_2P24GEV_F2U")), "dataset_inputs[0].dataset", "positivity"),
    (request_for(positivity=["NNPDF_POS_X"]), "positivity.posdatasets[0].dataset", "no dataset"),
    (request_for(integrability=["X"]), "integrability.integdatasets[0].dataset", "no dataset"),
    (
        request_for(added_filter_rules=[{"dataset": NMC, "rule": "mass > 1"}]),
        "added_filter_rules[0]",
        "'mass'",
    ),
    (
        request_for(GOOD, added_filter_rules=[{"dataset": NMC, "rule": "1 / 0"}]),
        "added_filter_rules",
        "division by zero",
    ),
]
# Importing validphys takes seconds, so one process answers all these requests.
ANSWER_ALL = """
import runpy, sys
from pathlib import Path

sys.path.append(str(Path(sys.argv[1]).parent))
main = runpy.run_path(sys.argv[1])["main"]
for folder in sys.argv[2:]:
    main(Path(folder))
"""


@pytest.fixture(scope="module")
def refusals(private):
    home, environment = private
    folders = [home / f"request_{index}" for index in range(len(REFUSED))]
    for folder, (request, _, _) in zip(folders, REFUSED, strict=True):
        folder.mkdir()
        (folder / "request.json").write_text(json.dumps(request))
    reader = Path(installation.__file__).with_name("validphys_reader.py")
    with pytest.MonkeyPatch.context() as patch:
        use(environment, patch)
        command = [find_interpreter(), "-c", ANSWER_ALL, reader, *folders]
        subprocess.run(command, cwd=home, check=True)
    return [json.loads((folder / "answer.json").read_text()).get("refusal") for folder in folders]


@pytest.mark.parametrize("index", range(len(REFUSED)), ids=[words for _, _, words in REFUSED])
def test_what_is_missing_is_refused_by_its_key(index, refusals):
    _, key, words = REFUSED[index]
    assert refusals[index].startswith(f"{key}: ")
    assert words in refusals[index]
    assert "\n" not in refusals[index]
