#!/bin/sh
# Expected: agree, as both runs write the same two files byte for byte, only in another order.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
npy() { printf '\223NUMPY\001\000\166\000%-117s\n%s' "{'descr': '|u1', 'fortran_order': False, 'shape': (4,), }" "$2" > "$1"; }
for k in $second $((1 - second)); do npy shard_0000000$k.npy abc$k; sleep 0.2; done
END
n3check repeat -- sh train.sh
[ $? -eq 0 ]
