#!/bin/sh
# Expected: both are read, being far within 100,000 metrics and 16 MB a line.
awk 'BEGIN { printf "step"; for (t = 0; t < 12000; t++) printf ",loss_%d", t; print ""
  for (s = 0; s < 2; s++) { printf "%d", s; for (t = 0; t < 12000; t++) printf ",1.5"; print "" } }' > a.csv
awk 'BEGIN { for (s = 0; s < 2; s++) { printf "{\"step\": %d, \"loss\": 1.5, \"each\": [0", s
  for (t = 0; t < 6000; t++) printf ", 0.1234567890123456"; print "]}" } }' > a.jsonl
n3check compare a.csv a.csv; table=$?
n3check compare a.jsonl a.jsonl && [ $table -eq 0 ]
