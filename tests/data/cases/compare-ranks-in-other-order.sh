#!/bin/sh
# Expected: not disagree, as both logs hold the same rows and two ranks only swapped places at step 7.
awk 'BEGIN { print "step,rank,loss"; for (i = 0; i < 20; i++) for (r = 0; r < 2; r++) print i "," r "," (2 + r) / (i + 1) }' > a.csv
awk 'BEGIN { print "step,rank,loss"; for (i = 0; i < 20; i++) for (k = 0; k < 2; k++) { r = (i == 7 ? 1 - k : k); print i "," r "," (2 + r) / (i + 1) } }' > b.csv
n3check compare a.csv b.csv
s=$?; [ $s -eq 0 ] || [ $s -eq 125 ]
