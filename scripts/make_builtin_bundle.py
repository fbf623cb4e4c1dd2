"""Rebuild the built-in bundle: real measurements, with leading-order tables computed here.

Needs `pip install ".[nnpdf]"`.

It takes about 30 seconds on one core, and 8 minutes more the first time, while eko compiles its
kernels. An argument names another output file. `RECIPES` lists the datasets.

DIS points have Q² > 3.49 GeV² and W² > 12.5 GeV². E605 keeps fewer bins than NNPDF fits, to keep
the file small. The two SLAC sets share named systematics, as do the two HERA sets. The Drell-Yan
tables are asymmetric in beam and target, so that swapping their x axes changes the predictions.

The tables follow parton-model formulas, with constant K-factors and no F_L, target-mass or nuclear
corrections beyond isospin. Each keeps only the nodes and channels that contribute to it, and its
values are rounded to 16 significant bits.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nnpdf_data
import numpy as np
import toy_tables as tables
from toy_evolution import Evolution, evolve
from toy_measurements import Entry
from toy_pdf import predict
from toy_tables import Point, Process

from n3check.formats.bundle import Bundle, Dataset, Observable
from n3check.formats.bundle_file import write_bundle

DESTINATION = (
    Path(__file__).resolve().parents[1] / "n3check" / "fits" / "pdf" / "bundles" / "toy-lo.h5"
)
Q2_MIN = 3.49  # GeV²
W2_MIN = 12.5


def dis_cuts(point: Point) -> bool:
    return point["Q2"] > Q2_MIN and point["Q2"] * (1 - point["x"]) / point["x"] > W2_MIN


def forward_cuts(point: Point) -> bool:
    """Keep the bins in which beam and target differ most, away from the kinematic limit."""
    return point["y"] > 0.15 and point["M2"] / point["sqrts"] ** 2 <= 0.08


def no_cuts(point: Point) -> bool:
    return True


@dataclass(frozen=True)
class Recipe:
    """A measurement and how to predict it: by one process, or by the ratio of two."""

    collaboration: str
    entry: Entry
    processes: tuple[Process, ...]
    keep: Callable[[Point], bool] = dis_cuts


RECIPES = (
    Recipe(
        "NMC",
        Entry("NMC_NC_NOTFIXED", "EM-F2", "legacy"),
        (tables.deuteron_f2, tables.proton_f2),
    ),
    # At leading order F_L vanishes, and the reduced cross section is F₂.
    Recipe("NMC", Entry("NMC_NC_NOTFIXED_P", "EM-SIGMARED", "legacy"), (tables.proton_f2,)),
    Recipe("SLAC", Entry("SLAC_NC_NOTFIXED_P", "EM-F2", "legacy"), (tables.proton_f2,)),
    Recipe("SLAC", Entry("SLAC_NC_NOTFIXED_D", "EM-F2", "legacy"), (tables.deuteron_f2,)),
    Recipe(
        "H1 and ZEUS", Entry("HERA_NC_300GEV", "EP-SIGMARED"), (tables.positron_neutral_current,)
    ),
    Recipe(
        "H1 and ZEUS", Entry("HERA_CC_318GEV", "EP-SIGMARED"), (tables.positron_charged_current,)
    ),
    Recipe(
        "E605",
        Entry("DYE605_Z0_38P8GEV_DW", "PXSEC", "legacy"),
        (tables.drell_yan(tables.COPPER_PROTON_FRACTION),),
        forward_cuts,
    ),
    Recipe(
        "E866/NuSea",
        Entry("DYE866_Z0_800GEV_DW_RATIO", "PDXSECRATIO"),
        (tables.drell_yan(1 / 2), tables.drell_yan(1)),
        no_cuts,
    ),
    Recipe("ATLAS", Entry("ATLAS_TTBAR_8TEV_TOT", "X-SEC", "legacy"), (tables.top_pair,), no_cuts),
)
POSITIVITY = {
    Entry("NNPDF_POS_2P24GEV", "F2U"): tables.up_f2,
    Entry("NNPDF_POS_2P24GEV", "XGL"): tables.gluon,
}
INTEGRABILITY = {Entry("NNPDF_INTEG_3GEV", "XT3"): "t3", Entry("NNPDF_INTEG_3GEV", "XT8"): "t8"}


def make_dataset(recipe: Recipe, evolution: Evolution) -> Dataset:
    entry = recipe.entry
    kinematics = entry.kinematics()
    kept = np.flatnonzero([recipe.keep(point) for point in kinematics])
    points = [kinematics[index] for index in kept]
    observable = Observable(
        "RATIO" if len(recipe.processes) == 2 else "NULL",
        tuple(tables.tabulate(process, evolution, points) for process in recipe.processes),
    )
    stat, systematics, definitions = entry.uncertainties()
    return Dataset(
        name=entry.name,
        variant=entry.variant,
        cfac=(),
        seed_name=entry.seed_name(),
        experiment=entry.metadata["experiment"],
        process_type=entry.metadata["process_type"],
        observable=observable,
        central=entry.central()[kept],
        t0=predict(observable),
        stat=stat[kept],
        systematics=systematics[kept],
        multiplicative=np.array([source["treatment"] == "MULT" for source in definitions]),
        correlations=tuple(source["type"] for source in definitions),
    )


def make_penalties(evolution: Evolution) -> dict[str, Observable]:
    by_name = {
        entry.name: tables.tabulate(process, evolution, entry.kinematics())
        for entry, process in POSITIVITY.items()
    }
    for entry, flavour in INTEGRABILITY.items():
        (point,) = entry.kinematics()
        by_name[entry.name] = tables.input_value(flavour, point["x"])
    return {name: Observable("NULL", (table,)) for name, table in by_name.items()}


def credit() -> str:
    papers = dict.fromkeys(f"{r.collaboration} ({r.entry.reference()})" for r in RECIPES)
    return (
        f"Measurements by {'; '.join(papers)}. They, their uncertainties and the penalties' "
        f"kinematics come from the NNPDF collaboration's nnpdf-data {nnpdf_data.__version__} "
        "(GPL-3.0-or-later). The tables are n3check's own, at leading order, evolved with eko. "
        "For testing, not for physics."
    )


def make_bundle(evolution: Evolution) -> Bundle:
    origin = {
        "theoryid": "toy-lo",
        "t0pdfset": "toy",
        "q2min": Q2_MIN,
        "w2min": W2_MIN,
        "added_filter_rules": [],
        "drop_internal_rules": [],
    }
    datasets = tuple(make_dataset(recipe, evolution) for recipe in RECIPES)
    return Bundle(origin, credit(), datasets, make_penalties(evolution))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=DESTINATION)
    output = parser.parse_args().output
    bundle = make_bundle(evolve())
    write_bundle(bundle, output)
    for dataset in bundle.datasets:
        ratio = np.median(dataset.t0 / dataset.central)
        print(f"{dataset.name:40} {len(dataset.central):4} points, median t0/data {ratio:.2f}")
    print(f"{output}: {output.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
