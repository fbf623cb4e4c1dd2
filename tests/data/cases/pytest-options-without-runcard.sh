#!/bin/sh
# Expected: exit 2, as for --n3check-baseline, when --fault and --n3check-device are typed without --runcard.
echo 'def test_mine(): pass' > test_mine.py
"$(dirname "$(command -v n3check)")/python" -m pytest -q -p no:cacheprovider test_mine.py --fault shared-clip-norm --n3check-device gpu
[ $? -eq 2 ]
