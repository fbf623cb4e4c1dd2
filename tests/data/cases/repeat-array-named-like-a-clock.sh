#!/bin/sh
# Expected: not agree, as the saved weights W_s.npy differ.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
npy() { printf '\223NUMPY\001\000\166\000%-117s\n%s' "{'descr': '|u1', 'fortran_order': False, 'shape': (4,), }" "$2" > "$1"; }
npy bias.npy aaaa; npy W_s.npy abc$second
END
n3check repeat -- sh train.sh
s=$?; [ $s -eq 1 ] || [ $s -eq 125 ]
