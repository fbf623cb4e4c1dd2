"""Show that recording changes nothing: n3fit writes the same bytes with and without n3check.

    python benchmarks/n3fit_untouched.py RUNCARD [OPTIONS OF n3check run]

n3fit's commands must be on the PATH. Only the timings in its JSON files may differ.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def content(path: Path) -> Any:
    if path.suffix != ".json":
        return path.read_bytes()
    return json.dumps(json.loads(path.read_text()) | {"timing": None})


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = [sys.executable, "-m", "n3check", "run", *sys.argv[1:], "--subject", "n3fit"]
        subprocess.run([*words, "--out", folder], check=False)
        (watched,) = (folder / "n3fit").iterdir()
        numbers = [
            r["replica"] for r in json.loads((folder / "report.json").read_text())["replicas"]
        ]
        runcard = shutil.copy(watched / "filter.yml", folder / f"{watched.name}.yml")
        for command in (
            ["vp-setupfit", str(runcard), "--no-eko-download"],
            ["n3fit", str(runcard), str(numbers[0]), "-r", str(numbers[-1])],
        ):
            subprocess.run([*command, "--no-net"], cwd=folder, check=True, capture_output=True)
        ours, theirs = (
            {p.relative_to(fit): content(p) for p in fit.glob("nnfit/replica_*/*") if p.is_file()}
            for fit in (watched, folder / watched.name)
        )
    different = sorted(str(name) for name in ours | theirs if ours.get(name) != theirs.get(name))
    print(f"{len(theirs)} files of n3fit; {len(different)} differ", *different, sep="\n")
    sys.exit(bool(different) or not theirs)


if __name__ == "__main__":
    main()
