#!/bin/sh
# Expected: not disagree, as equal seeds have equal results, but one side lacks seed 1 and the other seed 6.
rm -rf base new; mkdir base new
for k in 1 2 3 4 5 6; do printf 'epoch,loss\n0,9\n1,1.%s\n' $k | tee base/seed$k.csv > new/seed$k.csv; done
rm base/seed6.csv new/seed1.csv
n3check spread base new --paired
s=$?; [ $s -eq 0 ] || [ $s -eq 2 ] || [ $s -eq 125 ]
