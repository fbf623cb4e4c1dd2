"""The checks, in the order in which they run. Each is the module of its name in `checks/`."""

DEFAULT_CHECKS = ("inputs", "losses", "stopping", "nan", "trajectory")
#: These compare a fit with itself, and need no reference.
RUN_CHECKS = ("repeat", "resume", "accumulate")
#: These are added to the default ones under `--hyperopt`.
SCAN_CHECKS = ("folds", "merit")
CHECKS = (*DEFAULT_CHECKS, *SCAN_CHECKS, "ensemble", *RUN_CHECKS, "baseline")
