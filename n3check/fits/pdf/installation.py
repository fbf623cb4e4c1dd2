"""Build a bundle from the user's NNPDF installation, and cache it.

validphys runs in a subprocess (`validphys_reader.py`), so this process never imports it or
TensorFlow, and it may belong to another Python.

A cache entry is two files. `<key>.json` lists the paths that the reader depended on, the key
being a hash of the request and of what selects the installation. `<key>-<state>.h5` is the
bundle, the state being a hash of those paths' sizes and times. So a bundle whose sources have
changed is simply not found.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.bundle import Bundle, Dataset, Observable, PreparedGroup, Setup, Table
from n3check.formats.bundle_file import read_bundle, write_bundle
from n3check.formats.files import cache_folder, write_text
from n3check.formats.upgrades import current_format

#: The reader, and what it imports.
_SCRIPTS = [
    Path(__file__).with_name(f"validphys_{name}.py") for name in ("reader", "lookup", "setup")
]
#: The variables that tell validphys where its code, profile, theories and PDFs are.
_LOCATIONS = (
    "NNPDF_PROFILE_PATH", "XDG_CONFIG_HOME", "HOME", "LHAPDF_DATA_PATH", "LHAPATH",
    "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE",
)  # fmt: skip
_LINES_SHOWN = 12


def load_from_installation(
    request: dict[str, Any], notify: Callable[[str], None], python: str | None = None
) -> Bundle:
    """Return what n3fit would read for this request, from the cache if nothing has changed.

    `request` has the keys `origin` (as in `Bundle`), `datasets` (each a `name`, `variant` and
    `cfac`), `positivity` and `integrability` (names). If vp-setupfit must prepare the data, `setup`
    has its `runcard`, the `keys` of a `Setup`, and the keys to `blame` for a refusal. `notify` gets
    one line before slow work.
    """
    python = python or find_interpreter()
    environment = _reader_environment()
    key = _cache_key(request, python, environment)
    if cached := _read_cache(key):
        return replace(cached, origin=request["origin"])
    notify("Reading data and FK tables from the NNPDF installation; later runs use a cached copy")
    started = time.time_ns()
    answer = _run_reader(request, python, environment)
    bundle = _assemble(request, answer)
    _write_cache(key, bundle, answer["watched"], started)
    return bundle


def find_interpreter() -> str:
    """Return a Python that has validphys: this one, or else that of NNPDF's commands."""
    spec = find_spec("validphys")
    # A folder of that name in the working directory is no installation.
    if spec and spec.origin and Path(spec.origin).resolve().parents[1] != Path.cwd():
        return sys.executable
    for command in ("vp-setupfit", "n3fit"):
        script = shutil.which(command)
        if script and (python := _interpreter_of(Path(script))):
            return python
    raise BadInput(
        "no NNPDF installation was found to read the data from; install the `nnpdf` extra "
        '(`pip install ".[nnpdf]"` in a clone of n3check), or set `n3check.data` to a bundle'
    )


def stored_folder(kind: str, name: str, python: str | None = None) -> Path:
    """A fit or scan: a path as it is, and a bare name under this key of validphys's profile."""
    if Path(name).name != name:
        return Path(name)
    try:
        return _profile_folder(kind, python or find_interpreter()) / name
    except BadInput:
        raise BadInput(
            f"{name}: no such folder here or beside the runcard, and no NNPDF installation was "
            "found to look for it in"
        ) from None


@cache
def _profile_folder(kind: str, python: str) -> Path:
    code = f"from validphys.loader import Loader; print(); print(Loader().nnprofile[{kind!r}])"
    try:
        answer = subprocess.run(
            [python, "-c", code], env=_reader_environment(), stdin=subprocess.DEVNULL,
            capture_output=True, text=True, check=True,
        )  # fmt: skip
    except (OSError, subprocess.CalledProcessError) as error:
        raise CouldNotRun(f"validphys in {python} did not tell its {kind}") from error
    return Path(answer.stdout.splitlines()[-1])


def _interpreter_of(script: Path) -> str | None:
    """Return the Python in a script's first line or, for a shell wrapper, the one beside it."""
    first_line = ""
    with suppress(OSError), script.open(errors="replace") as file:
        first_line = file.readline(4096)
    words = first_line[2:].split() if first_line.startswith("#!") else []
    named = [word for word in words if Path(word).name.startswith("python")]
    beside = [str(script.resolve().with_name(name)) for name in ("python", "python3")]
    found = next(filter(None, map(shutil.which, named + beside)), None)
    # Links stay unresolved: a virtual environment's Python is a link to one without its packages.
    return found and str(Path(found).absolute())


def _reader_environment() -> dict[str, str]:
    environment = dict(os.environ, CUDA_VISIBLE_DEVICES="-1", MPLBACKEND="agg")
    # A folder of PDF sets called lhapdf/ in the working directory would be imported as LHAPDF.
    entries = environment.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [entry for entry in entries if Path(entry).resolve() != Path.cwd()]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment


def _run_reader(request: dict[str, Any], python: str, environment: dict[str, str]) -> Any:
    """Return the reader's answer with its arrays loaded, or raise its refusal."""
    try:
        with tempfile.TemporaryDirectory(prefix="n3check-") as name:
            folder = Path(name)
            (folder / "request.json").write_text(json.dumps(request))
            # Python puts a script's folder on its path; a copy keeps our modules off it.
            for script in _SCRIPTS:
                shutil.copy(script, folder)
            command, watched = [python, str(folder / _SCRIPTS[0].name), name], []
            if "setup" in request:
                watched = _answer([*command, "set-up"], environment, folder)["watched"]
            answer = _answer(command, environment, folder)
    except OSError as error:
        raise CouldNotRun(f"could not run validphys with {python}: {error}") from error
    return answer | {"watched": sorted({*watched, *answer["watched"]})}


def _answer(command: list[str], environment: dict[str, str], folder: Path) -> Any:
    log, file = folder / "output.log", folder / "answer.json"
    file.unlink(missing_ok=True)
    status = _run(command, environment, log)
    if status or not file.exists():
        lines = log.read_text(errors="replace").strip().splitlines()[-_LINES_SHOWN:]
        ending = f"was killed by signal {-status}" if status < 0 else "failed"
        heading = f"validphys {ending} while reading the NNPDF installation of {command[0]}"
        raise CouldNotRun("\n  ".join([heading, *lines]))
    answer = json.loads(
        file.read_text(),
        object_hook=lambda item: np.load(folder / item["npy"]) if "npy" in item else item,
    )
    if "refusal" in answer:
        raise BadInput(answer["refusal"])
    return answer


def _run(command: list[str], environment: dict[str, str], log: Path) -> int:
    """Run a command with its output in `log`. It never outlives this call, even on Ctrl-C."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            return process.wait()
        finally:
            process.kill()
            process.wait()


def _assemble(request: dict[str, Any], answer: dict[str, Any]) -> Bundle:
    origin, datasets = request["origin"], []
    for entry in answer["datasets"]:
        with _checking(entry) as fields:
            fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
            fields["observable"] = _observable(fields)
            datasets.append(Dataset(**fields))
    penalties = {}
    for entry in answer["penalties"]:
        with _checking(entry) as fields:
            penalties[fields["name"]] = _observable(fields)
    credit = (
        "Measurements by the experiments that the datasets name, as packaged by the NNPDF "
        f"collaboration in nnpdf {answer['version']}. FK tables from the installation's theory "
        f"{origin['theoryid']}; t0 predictions from {origin['t0pdfset']}."
    )
    bundle = Bundle(origin, credit, tuple(datasets), penalties)
    if not (setup := request.get("setup")):
        return bundle
    try:
        groups = (own | {"members": tuple(own["members"])} for own in answer["groups"])
        prepared = Setup(setup["keys"], tuple(PreparedGroup(**group) for group in groups))
        return replace(bundle, setup=prepared)
    except ValueError as error:
        raise BadInput(f"{setup['blame']}: n3fit cannot fit these data: {error}") from error


@contextmanager
def _checking(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a set's fields, and blame its runcard key for what a bundle cannot hold."""
    try:
        yield entry["fields"]
    except ValueError as error:
        name = entry["fields"]["name"]
        raise BadInput(f"{entry['key']}.dataset: cannot use '{name}': {error}") from error


def _observable(fields: dict[str, Any]) -> Observable:
    described = fields["observable"]
    return Observable(described["operation"], tuple(Table(**t) for t in described["tables"]))


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


def _cache_key(request: dict[str, Any], python: str, environment: dict[str, str]) -> str:
    locations = {
        name: [str(Path(entry).absolute()) for entry in environment[name].split(os.pathsep)]
        for name in _LOCATIONS
        if name in environment
    }
    precision = environment.get("PDFFLOW_FLOAT")
    version = current_format("bundle")
    code = [script.read_text() for script in _SCRIPTS]
    # validphys looks for that file in the current folder.
    folder = str(Path.cwd()) if "user_covmat_path" in json.dumps(request) else None
    return _digest([request, python, locations, precision, version, code, folder])


def _stamps(paths: list[str]) -> dict[str, tuple[int, int] | None]:
    """Return each path's size and time of change, or None if it is absent."""
    stamps: dict[str, tuple[int, int] | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):
            status = Path(path).stat()
            stamps[path] = (status.st_size, status.st_mtime_ns)
    return stamps


def _read_cache(key: str) -> Bundle | None:
    try:
        folder = cache_folder()
        paths = json.loads((folder / f"{key}.json").read_text())
        return read_bundle(folder / f"{key}-{_digest(_stamps(paths))}.h5")
    except (OSError, ValueError, TypeError, RuntimeError):
        return None


def _write_cache(key: str, bundle: Bundle, paths: list[str], started: int) -> None:
    """Keep the bundle if possible, unless a source changed while it was being read."""
    stamps = _stamps(paths)
    now = time.time_ns()
    if any(stamp and started <= stamp[1] <= now for stamp in stamps.values()):
        return
    with suppress(OSError, BadInput, RuntimeError):
        folder = cache_folder()
        for outdated in folder.glob(f"{key}-*.h5"):
            outdated.unlink(missing_ok=True)
        write_bundle(bundle, folder / f"{key}-{_digest(stamps)}.h5")
        write_text(folder / f"{key}.json", json.dumps(paths))
