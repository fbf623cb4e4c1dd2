#!/bin/sh
# Expected: not agree, as only the second run has null (NaN) losses at 9 of 20 steps.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
awk -v s=$second 'BEGIN { for (i = 0; i < 20; i++) printf "{\"step\": %d, \"loss\": %s}\n", i, (s && i > 5 && i < 15) ? "null" : 2 / (i + 1) }' > log.jsonl
END
n3check repeat -- sh train.sh
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
