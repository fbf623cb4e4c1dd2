"""Have NNPDF's own code evolve a fit folder and veto its replicas. It runs in NNPDF's Python.

    python benchmarks/nnpdf_reads_folder.py FIT_DIR

It works on a copy. The evolution operator has the cards that evolven3fit derives from the folder's
theory, and n3fit's grid, but it is the identity, since a real one takes hours to compute. So the
LHAPDF files must hold the numbers of the folder's grids. The last line printed is JSON.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from eko.basis_rotation import flavor_basis_pids
from eko.io.items import Operator
from eko.io.struct import EKO
from evolven3fit import cli, eko_utils, utils
from evolven3fit.evolve import ExportGrid
from n3fit.io.writer import XGRID
from validphys import fitveto
from validphys.loader import Loader
from validphys.scripts import postfit
from validphys.utils import yaml_safe


def write_identity(fit: Path, path: Path) -> None:
    utils.check_filter(fit)
    theory = Loader().check_theoryID(utils.get_theoryID_from_runcard(fit)).get_description()
    theory_card, operator_card = eko_utils.construct_eko_cards(theory, XGRID)
    operator_card.mugrid = [operator_card.init]
    shape = (len(flavor_basis_pids), len(XGRID))
    identity = np.eye(shape[0] * shape[1]).reshape(shape * 2)
    with EKO.create(path) as builder:
        operators = builder.load_cards(theory_card, operator_card).build()
        operators[operator_card.evolgrid[0]] = Operator(identity)


def evolved_difference(grid_file: Path) -> float:
    """Between a grid and its LHAPDF file, relative to the largest flavour at each x below 1."""
    grid = ExportGrid(**yaml_safe.load(grid_file.read_text()))
    _, _, pids, *rows = (
        grid_file.with_suffix(".dat").read_text().split("---")[1].strip().split("\n")
    )
    exported = grid.pdfgrid[:-1, [grid.pids.index(int(pid)) for pid in pids.split()]]
    differences = abs(np.loadtxt(rows)[:-1] - exported)
    return float(np.max(differences / abs(exported).max(axis=1, keepdims=True)))


def main(given: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        tempfile.tempdir = name  # eko leaves folders behind
        fit = postfit.type_fitname(str(shutil.copytree(given, work / given.name)))
        write_identity(fit, work / "eko.tar")
        cli.cli_evolven3fit(fit, False, work / "eko.tar", False)
        limits = (
            fitveto.NSIGMA_DISCARD_CHI2, fitveto.NSIGMA_DISCARD_ARCLENGTH, fitveto.INTEG_THRESHOLD,
        )  # fmt: skip
        postfit.filter_replicas(work, fit / "nnfit", fit.name, *limits)
        grids = sorted(fit.glob("nnfit/replica_*/*.exportgrid"))
        answer = {
            "evolved": [evolved_difference(grid) for grid in grids],
            "vetoes": json.loads((work / "veto_count.json").read_text()),
        }
    print(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
