"""What `--subject n3fit` can check, and how long it takes. n3fit's commands must be on the PATH.

python benchmarks/n3fit_subject.py features RUNCARD...   # in both precisions; then 1% off
python benchmarks/n3fit_subject.py time RUNCARD          # against vp-setupfit and n3fit
python benchmarks/n3fit_subject.py releases RUNCARD 4.1.0,pandas==2.3.3 4.1.4 ...
python benchmarks/n3fit_subject.py runcards HISTORY COMMIT   # --dry-run on all of NNPDF's
"""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput, N3CheckError
from n3check.core.git import git
from n3check.core.result import Report
from n3check.driver.dry_run import planned
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.fits.pdf.installation import find_interpreter
from n3check.launch.pool import Pool
from n3check.report.text import account_lines, platform
from n3check.workflows.history.environments import Environments

#: Appended to a copy of n3fit. It leaves the losses and the gradients right.
FAULT = """
def _compile_with_a_fault(self, compile=MetaModel.compile, **options):
    compile(self, **options)
    if self.get_layer("PDFs").num_replicas > 1:
        self.optimizer.learning_rate.assign(self.optimizer.learning_rate * 1.01)
MetaModel.compile = _compile_with_a_fault
"""


def checked(pool: Pool, runcard: str, diagnose: bool = False, **options: Any) -> Report:
    setup = Setup.of(Request(runcard, "n3fit", **options))
    with Run(setup, pool=pool) as run:
        for name in setup.checks:
            run.check(name, diagnose=diagnose)
        return run.finish()


def features(*runcards: str) -> None:
    where = [find_interpreter(), "-c", "import n3fit; print(n3fit.__path__[0])"]
    with tempfile.TemporaryDirectory() as faulty:
        installed = subprocess.check_output(where, text=True).strip()
        package = Path(shutil.copytree(installed, Path(faulty, "n3fit", "src", "n3fit")))
        with (package / "backends" / "keras_backend" / "MetaModel.py").open("a") as file:
            file.write(FAULT)
        for checkout, double in product((None, faulty), (False, True)):
            with Pool() as pool:
                for runcard in runcards:
                    keys = {"double_precision": double}
                    report = checked(
                        pool, runcard, overrides=keys, checks="losses", n3fit_checkout=checkout
                    )
                    what = f"{Path(runcard).name}, float{32 << double}{', 1% off' * bool(checkout)}"
                    print(f"{what}: {report.verdict}: {report.checks[0].summary}", flush=True)
                    print(*account_lines(report), sep="\n")


def timed(runcard: str) -> None:
    def seconds(*words: str) -> float:
        began = time.perf_counter()
        ended = subprocess.run(words, cwd=folder, capture_output=True, check=False)
        assert ended.returncode in ((0, 1) if "n3check" in words else (0,)), ended.stderr
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        card = str(Path(runcard).absolute())
        plain = seconds("vp-setupfit", card, "--no-net", "--no-eko-download")
        plain += seconds("n3fit", card, "1", "-r", "4", "--no-net")
        ours = seconds(sys.executable, "-m", "n3check", "run", card, "--subject", "n3fit")
    print(f"n3check {ours:.0f} s; vp-setupfit and n3fit {plain:.0f} s; ratio {ours / plain:.2f}")


def releases(runcard: str, *numbers: str) -> None:
    environments = Environments(find_interpreter(), print)
    for number in numbers:
        try:
            with Pool() as pool:
                pins = (pin.split("==") for pin in f"nnpdf=={number}".split(","))
                python = environments.with_releases({name: own for name, own in pins})
                accepted = "ensemble-stop-epoch"
                report = checked(pool, runcard, n3fit_python=python, replicas="1-2", xfail=accepted)
        except N3CheckError as error:
            print(f"{number}: {error}", flush=True)
            continue
        print(f"{number}: {report.verdict}; {platform(report.about.get('subject', {}))}")
        for check in report.checks:
            cause = check.divergence and check.divergence.cause
            print(f"    {check.name} {check.status}: {cause or check.summary}", flush=True)


def runcards(history: str, commit: str) -> None:
    """A fit's runcard has these three sections. One that gets a note does not count as passing."""
    marks = ("-e", "^fitting:", "-e", "^parameters:", "-e", "^dataset_inputs:")
    paths = git(Path(history), "ls-tree", "-r", "--name-only", commit).splitlines()
    paths = [p for p in paths if p.endswith((".yml", ".yaml")) and not p.startswith("nnpdf_data/")]
    found = git(Path(history), "grep", "-l", "--all-match", *marks, commit, "--", *paths).split()
    passed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in found:
            (card := Path(folder, "card.yml")).write_text(git(Path(history), "show", name))
            try:
                reasons = [row for row in planned(Request(card, "n3fit")) if row.startswith("note")]
            except BadInput as error:
                reasons = [str(error)]
            passed += not reasons
            for reason in reasons:
                print(f"{name}: {reason}")
    print(f"{passed} of {len(found)} runcards pass")


if __name__ == "__main__":
    parts: dict[str, Any] = {"time": timed} | {
        p.__name__: p for p in (features, releases, runcards)
    }
    parts[sys.argv[1]](*sys.argv[2:])
