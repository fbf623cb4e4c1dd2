"""`--subject n3fit`, on the real program."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import command, read_report, refusal, statuses

pytestmark = pytest.mark.keras

ONE_DATASET = "dataset_inputs=[{dataset: SLAC_NC_NOTFIXED_P_EM-F2, frac: 0.75, variant: legacy_dw}]"


@pytest.fixture
def run(nnpdf_folder, peer_environment, tmp_path):
    def run(*options, card=None):
        words = ("run", nnpdf_folder / "runcards" / (card or "basic.yml"), "--subject", "n3fit")
        words += ("--replicas", "1-2")
        words += () if card else ("--set", ONE_DATASET, "--set", "parameters.epochs=4")
        environment = os.environ | peer_environment
        return command(*words, *options, "--out", tmp_path, env=environment, cwd=tmp_path)

    return run


def test_a_trainable_exponent_shows_the_shared_norm_and_nothing_behind_it(run, tmp_path):
    result = run(
        *("--set", "fitting.basis[1].trainable=true", "--checks", "inputs,losses"),
        *("--xfail", "shared-clip-norm", "--xfail", "tf32"),
    )
    assert result.returncode == 0, result.stdout + result.stderr
    report = read_report(tmp_path)
    assert statuses(tmp_path) == {"inputs": "pass", "losses": "pass"}
    assert report["xfail"] == {"shared-clip-norm": True, "tf32": False}
    (found,) = report["checks"]["losses"]["details"]["accepted"]
    assert (found["epoch"], found["stage"]) == (0, "clipping")
    assert report["subject"]["program"] == report["reference"]["program"] == "n3fit 4.1.5"
    assert (tmp_path / "n3fit" / "basic" / "nnfit" / "replica_2" / "basic.json").is_file()


@pytest.mark.slow
def test_a_stack_of_two_trials_gives_the_second_replica_the_settings_of_the_first(run, tmp_path):
    result = run("--checks", "inputs,losses", card="features/trials.yml")
    assert result.returncode == 1, result.stdout + result.stderr
    checks = read_report(tmp_path)["checks"]
    for found in (check["divergence"] for check in checks.values()):
        assert (found["replica"], found["epoch"], found["cause"]) == (
            2,
            0,
            "first-replica-settings",
        )
    found = checks["inputs"]["divergence"]
    assert (found["quantity"], found["subject"]) == ("setting learning_rate", 0.001)
    assert found["reference"] == 0.01
    assert "epochs: 20, not 10" in result.stdout


@pytest.mark.slow
def test_a_borrowed_setting_that_changes_no_step_is_not_blamed_for_one(run, tmp_path):
    options = ("--checks", "losses", "--set", "fitting.basis[1].trainable=true")
    # The trials then differ only in their epochs.
    options += ("--set", "trial_specs.override={learning_rate: 0.01, initial: 100.0}")
    run(*options, card="features/trials.yml")
    found = read_report(tmp_path)["checks"]["losses"]["divergence"]
    assert (found["replica"], found["cause"]) == (2, "shared-clip-norm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "left_out"),
    [("scaled_ccbar", "the updates of dense_2/bias"), ("dropout", "n3fit's own dropout draws")],
)
def test_every_step_is_judged_despite_noise_and_draws(run, tmp_path, card, left_out):
    result = run("--checks", "losses,trajectory", card=f"features/{card}.yml")
    assert result.returncode == 0, result.stdout + result.stderr
    assert read_report(tmp_path)["checks"]["losses"]["details"]["unchecked"] == 0
    assert left_out in result.stdout


@pytest.mark.slow
def test_folds_are_wrong_in_the_diagonal_basis(run, tmp_path):
    run("--hyperopt", "1", "--checks", "inputs,folds,merit", card="features/kfold.yml")
    causes = [check["divergence"]["cause"] for check in read_report(tmp_path)["checks"].values()]
    assert causes == ["shared-fold-mask", "fold-mask-on-eigenmodes", "shared-fold-mask"]


@pytest.fixture
def package(request, peer_environment, tmp_path):
    """A checkout's copy of the installed n3fit."""
    (installed,) = Path(request.config.getoption("--peer")).glob("venv/lib/*/site-packages/n3fit")
    return shutil.copytree(installed, tmp_path / "nnpdf" / "n3fit" / "src" / "n3fit")


def test_a_missing_package_is_no_moved_hook(run, package, tmp_path):
    (package / "scripts" / "vp_setupfit.py").write_text("import a_package_that_is_absent\n")
    result = run("--n3fit-checkout", tmp_path / "nnpdf", "--checks", "inputs")
    assert result.returncode == 125, result.stdout + result.stderr
    assert "needs the package a_package_that_is_absent" in result.stdout
    assert "vp_setupfit.py imports it" in result.stdout


@pytest.mark.slow
def test_the_verdict_stands_if_the_writer_fails(run, package, tmp_path):
    with (package / "io" / "writer.py").open("a") as file:
        file.write("WriterWrapper.write_data = lambda *_: 1 / 0\n")
    result = run("--n3fit-checkout", tmp_path / "nnpdf", "--checks", "losses")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "it failed after the training: ZeroDivisionError" in result.stdout
    assert result.stdout.splitlines()[-2].startswith("warning: parallel n3fit failed")
    assert "ZeroDivisionError" in (tmp_path / "n3fit" / "basic-parallel-1.log").read_text()


@pytest.mark.slow
def test_a_crash_keeps_n3fits_log_and_names_it(run, package, tmp_path):
    with (package / "model_trainer.py").open("a") as file:
        file.write("ModelTrainer._model_generation = lambda *_, **__: 1 / 0\n")
    (tmp_path / "n3fit").mkdir()
    (earlier := tmp_path / "n3fit" / "basic-sequential-1.log").write_text("of an earlier run")
    result = run("--n3fit-checkout", tmp_path / "nnpdf", "--checks", "inputs")
    assert result.returncode == 125, result.stdout + result.stderr
    log = tmp_path / "n3fit" / "basic-sequential-2.log"
    assert f"The log of n3fit is in {log}" in result.stdout
    assert re.search(r"(?s)^\[\w+\] .*\[INFO\] .*\nZeroDivisionError", log.read_text())
    assert earlier.read_text() == "of an earlier run"


@pytest.mark.slow
def test_a_fault_in_one_of_n3fits_layers_is_placed_there(run, package, tmp_path):
    layer = package / "layers" / "preprocessing.py"
    layer.write_text(layer.read_text().replace("(1 - x) ** betas", "(1 - x) ** betas[:1]"))
    run("--n3fit-checkout", tmp_path / "nnpdf", "--checks", "losses")
    found = read_report(tmp_path)["checks"]["losses"]["divergence"]
    assert (found["replica"], found["cause"]) == (2, None)
    assert (found["place"], found["phase"]) == ("preprocessing_factor", "forward")
    assert "slot" in found["traits"]


@pytest.mark.slow
def test_under_xla_as_on_a_gpu_the_optimizer_is_probed_as_it_trains(run, package, tmp_path):
    model = package / "backends" / "keras_backend" / "MetaModel.py"
    on_a_card = '__import__("os").environ.get("CUDA_VISIBLE_DEVICES") != "-1"'
    model.write_text(
        model.read_text().replace("loss=loss)", f"loss=loss, jit_compile={on_a_card})")
    )
    options = "--checks", "inputs,losses,trajectory", "--set", "parameters.epochs=40"
    result = run("--n3fit-checkout", tmp_path / "nnpdf", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    report = read_report(tmp_path)
    assert report["subject"]["xla"]
    assert "xla" not in report["reference"]
    assert report["checks"]["losses"]["details"]["optimizer_bias"] > 0
    assert report["checks"]["losses"]["details"]["unchecked"] == 0


@pytest.mark.slow
def test_a_checkout_whose_hook_has_moved_is_untested(run, package, tmp_path):
    trainer = package / "model_trainer.py"
    trainer.write_text(re.sub(r"\b_train_and_fit\b", "_fit_all", trainer.read_text()))
    result = run("--n3fit-checkout", tmp_path / "nnpdf", "--checks", "inputs")
    assert result.returncode == 125, result.stdout + result.stderr
    assert "ModelTrainer._train_and_fit has moved" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--subject", "n3fit"), "n3check.data: n3fit reads only"),
        (("--reference", "independent"), "applies only to --subject n3fit"),
        (("--subject", "n3fit", "--fault", "tf32"), "planted in n3check's own fit"),
        (("--xfail", "shared-clipnorm"), "did you mean 'shared-clip-norm'"),
        (("--fault", "mean-of-means"), "use minibatch.yml"),
        (("--hyperopt", "2"), "applies only to --subject n3fit"),
        (("--backend", "torch"), "applies only to --subject n3fit"),
        (("--conditions", "threads"), "add --checks repeat"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    assert message in refusal("run", "quick.yml", *options)
