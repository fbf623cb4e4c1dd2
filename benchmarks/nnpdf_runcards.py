"""Count the fit runcards of NNPDF's repository that pass `n3check run --dry-run`.

    python benchmarks/nnpdf_runcards.py --repository DIR [--commit COMMIT]

DIR is a clone, which may be bare. Each refusal is listed with its reason. A runcard with a key
that changes the fit and is not followed does not count as passing.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath

from n3check.core.errors import BadInput
from n3check.driver.dry_run import planned
from n3check.driver.request import Request
from n3check.formats.runcard.reader import load_runcard

REGRESSIONS = "extra_tests/regression_fits"


def runcards(repository: Path, commit: str) -> dict[str, str]:
    """Each one's text, by its path. vp-setupfit's copies of the regression fits are left out."""

    def git(*words: str) -> str:
        done = subprocess.run(
            ["git", "-C", repository, *words], capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"{repository}: {done.stderr.strip()}")
        return done.stdout

    paths = git("ls-tree", "-r", "--name-only", commit, "n3fit", REGRESSIONS).splitlines()
    texts = {
        path: git("cat-file", "blob", f"{commit}:{path}")
        for path in paths
        if path.endswith((".yml", ".yaml")) and not path.startswith(f"{REGRESSIONS}/setupfits/")
    }
    return {path: text for path, text in texts.items() if "\nfitting:" in text}


def objections(path: Path) -> list[str]:
    try:
        list(planned(Request(str(path))))
    except BadInput as error:
        lines = [line.strip() for line in str(error).splitlines()]
        return [line.removeprefix("refused  ") for line in lines if "refused  " in line] or lines
    return [key.note for key in load_runcard(path).ignored if key.kind == "unfollowed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repository", type=Path, required=True, metavar="DIR")
    parser.add_argument("--commit", default="HEAD")
    arguments = parser.parse_args()
    passed = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in runcards(arguments.repository, arguments.commit).items():
            (path := Path(scratch) / PurePosixPath(name).name).write_text(text)
            reasons = objections(path)
            passed[name] = not reasons
            if reasons:
                print("\n    ".join([name, *reasons]))
    regressions = [passes for name, passes in passed.items() if name.startswith(REGRESSIONS)]
    print(f"{sum(passed.values())} of {len(passed)} fit runcards pass")
    print(f"{sum(regressions)} of {len(regressions)} regression fits pass")


if __name__ == "__main__":
    main()
