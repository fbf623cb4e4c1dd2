#!/bin/sh
# Expected: untested, as the losses (3 times apart) have other names and only the counter 'tokens' is shared.
awk 'BEGIN { print "step,train_loss,tokens"; for (i = 0; i < 50; i++) print i "," 2 / (i + 1) "," i * 4096 }' > a.csv
awk 'BEGIN { print "step,loss,tokens"; for (i = 0; i < 50; i++) print i "," 6 / (i + 1) "," i * 4096 }' > b.csv
n3check compare a.csv b.csv
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
