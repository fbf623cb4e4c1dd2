#!/bin/sh
# Expected: "$PWD/out" is adjusted to the copy and the user's out/log.csv stays.
rm -rf real link; mkdir -p real/out; ln -s real link; cd link || exit 3
echo precious > out/log.csv
printf '%s\n' 'printf "step,loss\n0,1\n1,0.5\n" > "$1/log.csv"' > train.sh
n3check repeat -- sh train.sh "$PWD/out"
s=$?; [ "$(cat out/log.csv)" = precious ] && { [ $s -eq 0 ] || [ $s -eq 2 ]; }
