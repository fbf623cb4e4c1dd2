"""Compare the reference with sequential n3fit, for each key that validphys prepares the data by.

    python benchmarks/data_keys.py FEATURES OUT_DIR [CASE ...] [--learning-rate RATE]

FEATURES is a folder with the small runcards closure.yml, thcovmat.yml, scaled_ccbar.yml and
trials.yml, and the installation needs theories 700 and 208 and that scan. Each case is recorded in
double precision into OUT_DIR/CASE, unless it is there already. It is then compared as by
n3fit_agreement.py, first as it is and then without its keys. Exits 1 unless the first agrees to
1e-8 and the second does not.

At the learning rate of those runcards, ten epochs can amplify one ulp to 1e-7, as `twin` shows.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from n3fit_agreement import agrees, differences, figures
from ruamel.yaml import YAML

from n3check.fits.pdf.installation import find_interpreter
from n3check.formats.runcard.reader import read_content
from n3check.launch.pool import Pool

SLAC = {"dataset": "SLAC_NC_NOTFIXED_P_EM-F2", "variant": "legacy_dw"}
NMC = {"dataset": "NMC_NC_NOTFIXED_EM-F2", "variant": "legacy_dw"}
NMC_P = {"dataset": "NMC_NC_NOTFIXED_P_EM-SIGMARED", "variant": "legacy"}
E605 = {"dataset": "DYE605_Z0_38P8GEV_DW_PXSEC", "variant": "legacy"}


class Case(NamedTuple):
    plain: dict[str, Any]  # a runcard that needs no preparing
    keys: dict[str, Any]  # added to it; a dot leads into a section

    @property
    def runcard(self) -> dict[str, Any]:
        content = dict(self.plain)
        for key, value in self.keys.items():
            section, _, name = key.rpartition(".")
            content |= {section: content[section] | {name: value}} if section else {name: value}
        return content


def cases(folder: Path, rate: float | None) -> dict[str, Case]:
    def read(name: str) -> dict[str, Any]:
        content = read_content(folder / f"{name}.yml")
        if rate and "optimizer" in content["parameters"]:
            content["parameters"]["optimizer"]["learning_rate"] = rate
        return content | {"double_precision": True}

    plain, of_theory, model = map(read, ("closure", "thcovmat", "scaled_ccbar"))
    closure, theory = plain.pop("closuretest"), of_theory["theorycovmatconfig"]
    weighted = {"dataset_inputs": [SLAC | {"weight": 3}, NMC]}
    # The datasets of a group are not neighbours, and those of an experiment are in two groups.
    labelled = zip((SLAC, NMC, NMC_P), "aba", strict=True)
    split = plain | {
        "dataset_inputs": [own | {"frac": 0.75, "custom_group": label} for own, label in labelled],
        "diagonal_basis": False,
    }
    uncut = plain | {"datacuts": {"t0pdfset": plain["datacuts"]["t0pdfset"]}}
    rules = [
        {"dataset": NMC["dataset"], "rule": "x > 0.05"},
        {"process_type": "DIS_ALL", "rule": "Q2 > 5"},
    ]
    intersection = {
        "datacuts.use_cuts": "fromintersection",
        "datacuts.cuts_intersection_spec": [{"theoryid": 700}, {"theoryid": 208, "q2min": 6.0}],
    }
    together = {
        "closuretest": closure,
        "theorycovmatconfig": theory,
        "theory.t0theoryid": 208,
        "norm_threshold": 1.5,
        "use_weights_in_covmat": False,
        "filter_rules": rules,
    }
    scan: dict[str, Any] = read("trials") | weighted
    scan["fitting"]["sum_rules"] = "ALLBUTCSR"
    scan["trial_specs"]["override"] = {"dropout": 0.1} | ({"learning_rate": rate} if rate else {})
    return {
        "closure": Case(plain, {"closuretest": closure}),
        "thcovmat": Case(plain, {"theorycovmatconfig": theory}),
        "together": Case(model | weighted, together | intersection),
        "everything": Case(scan, together | intersection),
        "t0theoryid": Case(plain, {"theory.t0theoryid": 208}),
        "norm_threshold": Case(plain, {"norm_threshold": 1.5}),
        "weights": Case(plain | weighted, {"use_weights_in_covmat": False}),
        "intersection": Case(plain, intersection),
        "custom_group": Case(split, {"metadata_group": "custom_group"}),
        "faketheoryid": Case(
            plain | {"separate_multiplicative": True},
            {"closuretest": closure | {"faketheoryid": 208}},
        ),
        "thcovmat_sampling": Case(
            split, {"theorycovmatconfig": theory | {"use_thcovmat_in_fitting": False}}
        ),
        "filter_rules": Case(plain, {"filter_rules": rules}),
        "maxTau": Case(
            plain | {"dataset_inputs": [SLAC, E605], "theory": {"theoryid": 208}},
            {"datacuts.maxTau": 0.05},
        ),
        "filter_defaults": Case(uncut, {"filter_defaults": {"q2min": 6.0, "w2min": 15.0}}),
    }


def record(case: Case, folder: Path) -> None:
    runcard = folder.with_suffix(".yml")
    YAML(typ="safe", pure=True).dump(case.runcard, runcard)
    script = Path(__file__).with_name("record_n3fit.py")
    with folder.with_suffix(".log").open("w") as log:
        words = [find_interpreter(), *map(str, (script, runcard, folder)), "--replicas", "1-2"]
        if subprocess.run(words, stdout=log, stderr=log, check=False).returncode:
            sys.exit(f"{runcard}: n3fit failed; see {log.name}")


def compare(pool: Pool, case: Case, folder: Path) -> bool:
    plain = folder.with_suffix(".plain.yml")
    YAML(typ="safe", pure=True).dump(case.plain, plain)
    followed, dropped = differences(pool, folder), differences(pool, folder, plain)
    for label, replicas in (("", followed), (" without its keys", dropped)):
        for number, found in replicas.items():
            print(f"{folder.name}{label}, replica {number}: {figures(found)}", flush=True)
    return all(map(agrees, followed.values())) and not any(map(agrees, dropped.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", type=Path, metavar="FEATURES")
    parser.add_argument("output", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="CASE", help="all, by default")
    parser.add_argument("--learning-rate", type=float, metavar="RATE")
    arguments = parser.parse_args()
    known = cases(arguments.features, arguments.learning_rate)
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no case {unknown.pop()}; choose from: {', '.join(known)}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    right = True
    with Pool() as pool:
        for name in arguments.names or known:
            if not (folder := arguments.output / name).exists():
                record(known[name], folder)
            right &= compare(pool, known[name], folder)
    sys.exit(0 if right else 1)


if __name__ == "__main__":
    main()
