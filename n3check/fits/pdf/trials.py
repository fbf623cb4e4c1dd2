"""Find the scan that a runcard's `trial_specs` names, and read its trials into the runcard."""

import os
from dataclasses import replace
from pathlib import Path

from n3check.core.errors import BadInput
from n3check.fits.pdf.installation import stored_folder
from n3check.formats.runcard.reader import LoadedRuncard, blaming
from n3check.formats.runcard.scan import kept_trials


def with_trials(runcard: LoadedRuncard, python: str | None = None) -> LoadedRuncard:
    """The same runcard if it needs no scan, or has it. `python` is the installation's."""
    card = runcard.card
    if not card.trial_specs or card.kept_trials:
        return runcard
    with blaming(f"{runcard.path}: trial_specs.hyperscan"):
        name = card.trial_specs.hyperscan
        scan = stored_folder("hyperscan_path", name, python)
        if Path(name).name == name and not os.path.lexists(scan):
            raise BadInput(
                f"{name}: no such scan at hand, and none in {scan.parent}; fetch it with "
                f"`vp-get hyperscan {name}`"
            )
        trials = kept_trials(card, scan)
    return replace(runcard, card=card.model_copy(update={"kept_trials": trials}))
