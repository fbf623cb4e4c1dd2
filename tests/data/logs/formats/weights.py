"""The log repeats. With `noisy`, the saved weights do not."""

import json
import os
import struct
import sys
from pathlib import Path

out = Path(sys.argv[1])
(out / "log.csv").write_text("step,loss\n" + "".join(f"{s},{1 / s:.4f}\n" for s in range(1, 11)))
last = 1 + int.from_bytes(os.urandom(2), "big") / 2**20 if "noisy" in sys.argv else 1
header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
(out / "model.safetensors").write_bytes(
    struct.pack("<Q", len(header)) + header + struct.pack("<2f", 0.5, last)
)
