"""Bisect and blame for real, and require the right answers.

python benchmarks/bisecting.py [commits] [layouts] [both-bad] [by-hand] [keras] [releases] [blame]

The first four work in a temporary clone of this repository's HEAD. The others need pip's index.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from n3check.core.git import git
from n3check.workflows.history.environments import Environments

ROOT = Path(__file__).resolve().parents[1]
LOSSES = ("--checks", "losses")
EXAMPLE = ("--subject", "examples/keras_release.py:models", *LOSSES)
RELEASE = "130f586"  # from before the wire, and in another layout
#: Of the 12 commits after GOOD. `git bisect` tries the 6th first.
JUDGE, UNIMPORTABLE, MENDED, CULPRIT = 3, 6, 7, 9


def require(condition: object, claim: str) -> None:
    if not condition:
        sys.exit(f"NOT SHOWN: {claim}")
    print(f"shown: {claim}", flush=True)


def n3check(scratch: Path, *words: object, **options: Any) -> tuple[int, dict[str, Any]]:
    out = Path(tempfile.mkdtemp(dir=scratch))
    python = options.pop("python", sys.executable)
    command = [python, "-P", "-m", "n3check", *map(str, words), "--out", str(out)]
    status = subprocess.run(command, cwd=options.pop("cwd", ROOT), **options).returncode
    return status, json.loads((out / "report.json").read_text())


def clone(scratch: Path) -> Path:
    git(ROOT, "clone", "--quiet", ".", str(repository := scratch / "clone"))
    return repository


def history(scratch: Path) -> tuple[Path, list[str]]:
    """GOOD, and 12 commits."""
    repository = clone(scratch)

    def append(name: str, text: str) -> None:
        with (repository / name).open("a") as file:
            file.write(text)

    commits = [git(repository, "rev-parse", "HEAD")]
    for number in range(1, 13):
        title = "Edit the README"
        if number == JUDGE:
            title = "Break the checks and the reference"
            for name in ("checks/losses.py", "fits/sequential/reference.py", "driver/run.py"):
                append(f"n3check/{name}", "raise RuntimeError('this judge is broken')\n")
        elif number == UNIMPORTABLE:
            title = "Break the import"
            append("n3check/__init__.py", "def (\n")
        elif number == MENDED:
            title = "Mend the import"
            git(repository, "checkout", commits[0], "--", "n3check/__init__.py")
        elif number == CULPRIT:
            title = "Scale MultiDense.call by 1.01"
            layer = repository / "n3check/fits/stacked/multidense.py"
            head, call, tail = layer.read_text().partition("    def call(")
            layer.write_text(head + call + tail.replace(" return ", " return 1.01 * ", 1))
        else:
            append("README.md", f"{number}\n")
        author = ("-c", "user.name=n3check", "-c", "user.email=n3check@example.invalid")
        git(repository, *author, "commit", "--no-gpg-sign", "-qam", f"{number}: {title}")
        commits.append(git(repository, "rev-parse", "HEAD"))
    return repository, commits


def commits(scratch: Path) -> None:
    repository, line = history(scratch)
    words = ("bisect", line[0], line[-1], "quick.yml", "--repo", repository, *LOSSES)
    status, report = n3check(scratch, *words)
    tried = {line.index(trial["name"]): trial["status"] for trial in report["trials"]}
    require((status, report["first_bad"]) == (0, line[CULPRIT]), "the edit to MultiDense is blamed")
    require(tried.get(UNIMPORTABLE) == "skip", "the commit that cannot be imported is skipped")
    require(tried.get(CULPRIT - 1) == "good", "a commit with a broken judge is judged all the same")
    print(f"{len(report['trials'])} trials: {tried}")


def layouts(scratch: Path) -> None:
    repository, line = history(scratch)
    words = ("bisect", RELEASE, line[-1], "quick.yml", "--repo", repository, *LOSSES)
    status, report = n3check(scratch, *words)
    require(
        (status, report["first_bad"]) == (0, line[CULPRIT]), "the edit is blamed from the release"
    )
    tried = [(trial["name"][:7], trial["status"]) for trial in report["trials"]]
    print(f"{len(tried)} trials: {tried}")


def both_bad(scratch: Path) -> None:
    repository, line = history(scratch)
    words = ("bisect", line[CULPRIT], line[-1], "quick.yml", "--repo", repository, *LOSSES)
    status, report = n3check(scratch, *words)
    require([trial["status"] for trial in report["trials"]] == ["bad"] * 2, "both ends fail")
    require((status, report["first_bad"]) == (125, None), "none is blamed, and the status is 125")


def by_hand(scratch: Path) -> None:
    """`git bisect run` has one commit to try, and n3check itself is imported from it."""
    repository, line = history(scratch)
    git(repository, "bisect", "start", line[UNIMPORTABLE + 1], line[UNIMPORTABLE - 1])
    words = [str(Path(sys.executable).with_name("n3check")), "run", "quick.yml", *LOSSES]
    options: dict[str, Any] = {"cwd": repository, "env": os.environ | {"PYTHONPATH": "."}}
    status = subprocess.run(words, **options).returncode
    require(status == 125, "`n3check run` exits 125 at a commit that cannot be imported")
    subprocess.run(["git", "bisect", "run", *words], capture_output=True, **options)
    log = git(repository, "bisect", "log")
    require(f"git bisect skip {line[UNIMPORTABLE]}" in log, "`git bisect run` skips it")


def keras(scratch: Path) -> None:
    """Both sides run on that release."""
    environments = Environments(sys.executable, print)
    for release in ("3.3.3", environments.releases("keras")[-1]):
        python = environments.with_releases({"keras": release})
        status, report = n3check(scratch, "run", "quick.yml", python=python)
        require(status == 0, f"the stacked fit agrees on Keras {release}")
        used = {report[side]["packages"]["keras"] for side in ("subject", "reference")}
        require(used == {release}, "both sides ran on that release")


def releases(scratch: Path) -> None:
    status, report = n3check(scratch, "bisect", "3.3.3", "3.6.0", "--package", "keras", *EXAMPLE)
    require(status == 0, f"Keras {report['first_bad']} is blamed")
    environments = Environments(sys.executable, print)
    known = environments.releases("keras")
    index = known.index(report["first_bad"])
    for release, changed in ((known[index - 1], False), (known[index], True)):
        folder = Path(environments.with_releases({"keras": release})).parents[1]
        source = next(folder.glob("lib/*/site-packages/keras/src/ops/nn.py")).read_text()
        normalize = source.partition("def _normalize(")[2].partition("\n\n\n")[0]
        verb = "sums squares" if changed else "takes the matrix norm"
        found = "rsqrt(square_sum)" in normalize
        require(normalize and found == changed, f"in {release}'s source, `normalize` {verb}")


def blame(scratch: Path) -> None:
    repository = clone(scratch)
    author = ("-c", "user.name=n3check", "-c", "user.email=n3check@example.invalid")
    git(repository, *author, "commit", "--no-gpg-sign", "--allow-empty", "-qm", "Change nothing")
    words = ("blame", "HEAD~1", "HEAD", "--old-env", "keras==3.3.3", *EXAMPLE)
    status, report = n3check(scratch, *words, cwd=repository)
    require((status, report["blame"]) == (0, "environment"), "the environment is blamed")


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    functions = (commits, layouts, both_bad, by_hand, keras, releases, blame)
    parts = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in names:
        print(f"== {name}", flush=True)
        began, used = time.perf_counter(), cpu_seconds()
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
        print(f"{name}: {time.perf_counter() - began:.0f} s, {cpu_seconds() - used:.0f} CPU-s")


if __name__ == "__main__":
    main()
