#!/bin/sh
# Expected: not agree, as val_loss rises from 2 to between 1e9 and 1e54 in all 6 new seeds.
rm -rf base new; mkdir base new
for k in 1 2 3 4 5 6; do
  awk -v k=$k 'BEGIN { print "epoch,loss,val_loss"; for (e = 0; e < 10; e++) print e "," 3 / (e + 1) "," 2 / (e + 1) + k / 1000 }' > base/seed$k.csv
  awk -v k=$k 'BEGIN { print "epoch,loss,val_loss"; for (e = 0; e < 10; e++) printf "%d,%g,%g\n", e, 3 / (e + 1), 2 * 10 ^ (e * k) }' > new/seed$k.csv
done
n3check spread base new
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
