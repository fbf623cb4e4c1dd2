#!/bin/sh
# Expected: not agree, as val_loss is empty (pandas's NaN) in the last 10 of 20 rows.
awk 'BEGIN { print "epoch,loss,val_loss"; for (i = 0; i < 20; i++) print i "," 2 / (i + 1) "," (i < 10 ? 3 / (i + 1) : "") }' > a.csv
n3check inspect a.csv
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
