"""Serve the process that started this one: `python -m n3check.probe [MODULE:HOST]`.

Every commit is started so, which is all that `bisect` needs to know of its layout.

That serves n3check's own fits, users' models and n3fit, which reach the rest of n3check through a
link. Run as a folder, the package takes one of two hosts:

- `n3check_probe.before_wire:OlderHost` serves a checkout from before the wire.
- `n3check_probe.server:Host` serves a fit that needs no part of n3check, such as
  `tests/probe/foreign_fit.py`.
"""

import sys
from importlib import import_module, util
from pathlib import Path
from pkgutil import resolve_name

#: The name of this package where it runs as a folder, perhaps beside another commit's n3check.
ALONE = "n3check_probe"


def main() -> None:
    package, folder = __package__, Path(__file__).parent
    if not package:
        sys.path[:] = [entry for entry in sys.path if Path(entry) != folder]
        spec = util.spec_from_file_location(package := ALONE, folder / "__init__.py")
        assert spec
        sys.modules[package] = util.module_from_spec(spec)
    host = sys.argv[1] if sys.argv[1:] else "n3check.launch.worker:KerasHost"
    import_module(".server", package).serve(lambda: resolve_name(host)())


if __name__ == "__main__":
    main()
