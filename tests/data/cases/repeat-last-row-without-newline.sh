#!/bin/sh
# Expected: not agree, as both runs ended well with final losses 0.5 and 9.5.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
printf 'step,loss\n0,2.125\n1,1.625\n2,1.125\n3,0.875\n4,%s.5' $((9 * second)) > log.csv
END
n3check repeat -- sh train.sh
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
