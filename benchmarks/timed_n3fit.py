"""Run n3fit's own command, and note how long each epoch takes. It needs n3fit's Python.

    python timed_n3fit.py TIMES.json EVERY ARGUMENTS OF n3fit

After every so many epochs it stops itself, so that its parent can time something else.
"""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    from n3fit.scripts import n3fit_exec
    from n3fit.stopping import Stopping

    file, every, monitor = Path(sys.argv.pop(1)), int(sys.argv.pop(1)), Stopping.monitor_chi2
    times, began = list[float](), time.perf_counter()

    def timed(*arguments: Any, **options: Any) -> Any:
        nonlocal began
        result = monitor(*arguments, **options)
        times.append(time.perf_counter() - began)
        if len(times) % every == 0:
            signal.raise_signal(signal.SIGSTOP)
        began = time.perf_counter()
        return result

    Stopping.monitor_chi2 = timed
    try:
        n3fit_exec.main()
    finally:
        file.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
