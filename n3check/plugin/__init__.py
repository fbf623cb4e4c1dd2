"""The pytest plugin: `pytest --runcard basic.yml` makes one test of each check.

pytest loads this module at every start, so it imports the rest of n3check only when it is used.
"""

import pytest

from n3check.core.errors import BadInput
from n3check.plugin.options import (
    PREFIX,
    expanded,
    flags_in,
    projects_flags,
    pytest_addoption,
    pytest_load_initial_conftests,
)
from n3check.plugin.session import Runcards, leave

__all__ = [
    "pytest_addoption",
    "pytest_configure",
    "pytest_load_initial_conftests",
    "pytest_sessionstart",
]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    asked = config.getoption("n3check_runcard") or config.getoption("n3check_subject")
    if asked and not config.getoption("help"):
        config.pluginmanager.register(Runcards(config), "n3check-runcards")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """To ignore an option would look like a pass. In `addopts` it may wait for a runcard."""
    config = session.config
    if not config.pluginmanager.has_plugin("n3check-runcards"):
        for flag in flags_in(expanded(config.invocation_params.args)):
            short = flag == "--fault" and config.getoption("n3check_fault") is not None
            if flag.startswith(PREFIX) or (short and flag not in projects_flags(config)):
                runcard = (
                    f"{PREFIX}runcard" if "--runcard" in projects_flags(config) else "--runcard"
                )
                leave(BadInput(f"{flag} needs {runcard} or --n3check-subject"))
