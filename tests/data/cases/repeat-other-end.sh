#!/bin/sh
# Expected: disagree, as one run ends at step 310 with loss 0.5 and the other at 390 with NaN.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
printf 'step,loss\n0,2.1\n100,1.5\n200,1.1\n300,0.8\n' > log.csv
if [ $second = 1 ]; then echo 390,nan; else echo 310,0.5; fi >> log.csv
END
n3check repeat -- sh train.sh
[ $? -eq 1 ]
