"""Run n3fit's own command, and note when each epoch ends. It needs n3fit's Python.

python timed_n3fit.py TIMES.json ARGUMENTS OF n3fit
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    from n3fit.scripts import n3fit_exec
    from n3fit.stopping import Stopping

    file, monitor, times = Path(sys.argv.pop(1)), Stopping.monitor_chi2, []

    def timed(*arguments: Any, **options: Any) -> Any:
        result = monitor(*arguments, **options)
        times.append(time.perf_counter())
        return result

    Stopping.monitor_chi2 = timed
    try:
        n3fit_exec.main()
    finally:
        file.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
