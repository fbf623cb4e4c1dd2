#!/bin/sh
# Expected: disagree, as an element goes from 0.1 to 0.9 under --rtol 1e-6.
rm -rf proj mark; mkdir proj; MARK=$PWD/mark; export MARK; cd proj || exit 3
cat > train.sh <<'END'
if [ -e "$MARK" ]; then second=1; else second=0; : > "$MARK"; fi
python3 - $second <<'PY'
import struct, sys
head = b"{'descr': '<f8', 'fortran_order': False, 'shape': (2,), }".ljust(117) + b"\n"
open("w.npy", "wb").write(b"\x93NUMPY\1\0\x76\0" + head + struct.pack("<2d", 1e7, 0.1 + 0.8 * int(sys.argv[1])))
PY
END
n3check repeat --rtol 1e-6 -- sh train.sh
[ $? -eq 1 ]
