#!/bin/sh
# Expected: untested, as the restart reads its checkpoint, never applies it, and rewrites its log from step 0.
rm -rf proj; mkdir proj; cd proj || exit 3
cat > train.py <<'END'
import json, os, time
start, w = 0, 1.0
if os.path.exists("ck.json"):
    saved = json.load(open("ck.json"))  # the fault: start and w are not set from it
log = open("log.csv", "w")
log.write("step,loss\n")
for i in range(start, 40):
    w *= 0.9
    log.write(f"{i},{w}\n")
    log.flush()
    if i % 5 == 4:
        with open("ck.tmp", "w") as file:
            json.dump({"next": i + 1, "w": w}, file)
        os.replace("ck.tmp", "ck.json")
    time.sleep(0.05)
END
n3check resume -- python3 train.py
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
