"""Install n3check as users do, each time into a new environment, and run the main job there.

python benchmarks/installs.py [existing] [floors] [jax] [git] [--keep DIR]

existing  from a wheel, beside TensorFlow 2.19 and Keras 3.10, none of whose packages may change
floors    from a wheel, with every direct dependency at its lowest version; the tests of
          users' Keras models run there too, since they ask more of Keras than the main job
jax       from a wheel, beside the lowest JAX of that extra; the main job runs on that backend,
          and so do the tests that name it
git       from a git URL of this checkout's last commit, with the newest dependencies
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
#: What each environment holds before n3check comes.
BEFORE = {
    "existing": ["tensorflow==2.19.1", "keras==3.10.0"],
    "floors": [own.replace(">=", "==") for own in PROJECT["dependencies"]],
    "jax": [own.replace(">=", "==") for own in PROJECT["optional-dependencies"]["jax"]],
    "git": [],
}
OF_KERAS = (
    "fits/test_multidense.py", "fits/test_ensemble_training.py", "fits/test_resume_callback.py",
    "fits/test_activations.py", "driver/test_keras_models.py", "checks/test_keras_fits.py",
    "checks/test_repeat_resume_accumulate.py",
)  # fmt: skip
#: The tests that follow the main job.
TESTS: dict[str, list[str | Path]] = {
    "floors": ["-m", "not slow", *(ROOT / "tests" / name for name in OF_KERAS)],
    "jax": ["-k", "jax", *(ROOT / "tests" / name for name in (*OF_KERAS, "driver/test_run.py"))],
}


def python(folder: Path, *words: str | Path) -> str:
    """It runs outside the checkout, and sees none of it unless the words lead there."""
    command = [folder / "bin" / "python", "-I", "-m", *words]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"{folder.name}: {words[0]} failed\n{ended.stdout[-3000:]}{ended.stderr[-3000:]}")
    return ended.stdout


def pytest(folder: Path, *words: str | Path) -> str:
    return python(folder, "pytest", *words).splitlines()[-1].strip("= ")


def versions(folder: Path) -> set[tuple[str, str]]:
    listed = json.loads(python(folder, "pip", "list", "--format=json"))
    return {(own["name"], own["version"]) for own in listed}


def try_out(part: str, folder: Path) -> None:
    venv.create(folder, with_pip=True)
    source: str | Path = f"git+{ROOT.as_uri()}"
    if BEFORE[part]:
        python(folder, "pip", "install", "--no-compile", *BEFORE[part])
        python(folder, "pip", "wheel", "--no-deps", ROOT)
        source = next(folder.glob("n3check-*.whl"))
    before = versions(folder)
    python(folder, "pip", "install", "--no-compile", source)
    if changed := before - versions(folder):
        sys.exit(f"{part}: installing n3check replaced {sorted(changed)}")
    summary = pytest(folder, "--runcard", "basic.yml", *["--n3check-backend=jax"] * (part == "jax"))
    print(f"{part}: none of {len(before)} installed versions changed; {summary}", flush=True)
    if part in TESTS:
        python(
            folder, "pip", "install", *BEFORE[part], "hypothesis", "scikit-learn", "pytest-xdist"
        )
        print(f"{part}: {pytest(folder, '--numprocesses=2', *TESTS[part])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(BEFORE))
    parser.add_argument("--keep", type=Path, help="make the environments here, and leave them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            try_out(name, Path(options.keep or scratch, name).absolute())
