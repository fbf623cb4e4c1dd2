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
    def run(*options):
        words = ("run", nnpdf_folder / "runcards" / "basic.yml", "--subject", "n3fit")
        words += ("--set", ONE_DATASET, "--set", "parameters.epochs=4", "--replicas", "1-2")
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
def test_a_checkout_whose_hook_has_moved_is_untested(run, request, tmp_path):
    (installed,) = Path(request.config.getoption("--peer")).glob("venv/lib/*/site-packages/n3fit")
    package = shutil.copytree(installed, tmp_path / "nnpdf" / "n3fit" / "src" / "n3fit")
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
        (("--conditions", "threads"), "add --checks repeat"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    assert message in refusal("run", "quick.yml", *options)
