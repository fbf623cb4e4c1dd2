"""Let the code of vp-setupfit and n3fit prepare a runcard's data, and stop before the fit.

`validphys_reader.py` imports this beside itself, so it needs nothing of n3check. The two programs
look a key up in different sections, and n3fit mixes its own results with tables that vp-setupfit
stored. So each one's parser reads the runcard, and nothing here knows what a key means.

Both get the caller's offline loader. Their checks and the search for an evolution operator are
left out, since those may download.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from reportengine import collect
from reportengine.resourcebuilder import ResourceBuilder
from validphys.core import DataGroupSpec
from validphys.utils import yaml_safe

#: The actions of vp-setupfit that write what n3fit reads.
_WRITERS = ("filter", "nnfit_theory_covmat", "fitting_covmat_table")


def set_up(runcard: dict[str, Any], folder: Path, loader: Any) -> None:
    """Write closure data and tables into the new `folder`, as vp-setupfit does."""
    from n3fit.scripts import vp_setupfit

    path = folder.with_suffix(".yml")
    yaml_safe.dump(runcard, path)
    environment = vp_setupfit.SetupFitEnvironment(net=False, output=folder, config_yml=path)
    environment.loader = loader
    environment.init_output()
    config = vp_setupfit.SetupFitConfig.from_yaml(path.read_text(), environment=environment)
    actions = [action for action in config["actions_"] if action.split()[-1] in _WRITERS]
    _execute(config, actions, vp_setupfit.SETUPFIT_PROVIDERS)


def what_n3fit_reads(folder: Path, loader: Any) -> dict[str, Any]:
    """The `groups` and `penalties` of the runcard that was set up in `folder`."""
    from n3fit.scripts import n3fit_exec
    from validphys.config import Environment

    environment = Environment(net=False, output=folder)
    environment.loader = loader
    text = (folder / "filter.yml").read_text()
    config = n3fit_exec.N3FitConfig.from_yaml(text, environment=environment)
    (namespace,) = {action.split()[0] for action in config["actions_"]}
    providers = [name for name in n3fit_exec.N3FIT_PROVIDERS if name.startswith("validphys.")]
    _execute(config, [f"{namespace} n3check_fit"], [__name__, *providers])
    return _found


def _execute(config: Any, actions: list[str], providers: list[str]) -> None:
    modules, targets = list(map(import_module, providers)), config.parse_actions_(actions)
    builder = ResourceBuilder(config, modules, targets, environment=config.environment)
    builder.rootns.update(config.environment.ns_dump())
    builder.resolve_fuzzytargets()
    builder.execute_sequential()


# The rest are providers: reportengine fills in their arguments by name. It passes their
# annotations to `isinstance`, with placeholders for the values that are not computed yet.

_found: dict[str, Any] = {}


def n3check_group(
    data: DataGroupSpec,
    dataset_inputs_loaded_cd_with_cuts: object,
    dataset_inputs_t0_predictions: object,
    dataset_inputs_sampling_covmat: object,
    _inv_covmat_prepared: object,
) -> dict:
    covariance, _, rotation, eigenvalues = cast(Any, _inv_covmat_prepared)
    modes = {"rotation": rotation, "eigenvalues": eigenvalues}
    return {
        "name": str(data),
        "specs": data.datasets,
        "measurements": dataset_inputs_loaded_cd_with_cuts,
        "t0": dataset_inputs_t0_predictions,
        "matrices": {"sampling": dataset_inputs_sampling_covmat}
        | ({"covariance": covariance} if rotation is None else modes),
    }


n3check_groups = collect("n3check_group", ("group_dataset_inputs_by_metadata",))


def n3check_fit(
    n3check_groups: object, posdatasets: Sequence = (), integdatasets: Sequence = ()
) -> None:
    _found.update(groups=n3check_groups, penalties=[*posdatasets, *integdatasets])
