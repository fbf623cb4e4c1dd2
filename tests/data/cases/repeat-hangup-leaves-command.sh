#!/bin/sh
# Expected: after SIGHUP (a closed terminal) the training command ends too, as after SIGTERM.
rm -rf proj pid tmp; mkdir proj tmp; PID=$PWD/pid; TMPDIR=$PWD/tmp; export PID TMPDIR; cd proj || exit 3
python3 - <<'END'
import os, signal, subprocess, sys, time
run = subprocess.Popen(["n3check", "repeat", "--", "sh", "-c", 'echo $$ > "$PID"; exec sleep 20'],
                       preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
while not os.path.exists(os.environ["PID"]) and run.poll() is None:
    time.sleep(0.1)
time.sleep(0.3)
pid = int(open(os.environ["PID"]).read())
run.send_signal(getattr(signal, os.environ.get("SIG", "SIGHUP")))
run.wait()
time.sleep(1)
try:
    os.kill(pid, signal.SIGKILL)  # our own sleep
except ProcessLookupError:
    sys.exit(0)
sys.exit("the command was still running")
END
