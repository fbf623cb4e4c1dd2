"""Starts `n3check`. An installation holds a copy of this file, also an editable one.

So at a commit where n3check itself cannot be imported, `git bisect run n3check ...` still gets the
status that skips the commit. Python's own, 1, would blame it.
"""

import sys
import traceback


def main() -> None:
    try:
        from n3check.cli import main as command
    except Exception:
        traceback.print_exc()
        print("n3check: it cannot be imported, so nothing was checked", file=sys.stderr)
        sys.exit(125)
    command()
