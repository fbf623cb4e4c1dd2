"""Resumes mid-epoch with the first epoch's order. Writes what a Trainer writes."""

import json
import pathlib
import struct
import sys
import time

import numpy as np

out = pathlib.Path(sys.argv[1])
r = np.random.default_rng(0)
x = r.normal(size=(320, 4))
y = np.sin(x.sum(1))
w = np.zeros(4)
hist = []
start = 0
N, EPOCHS = 40, int(sys.argv[2])
ck = sorted(out.glob("checkpoint-*"), key=lambda p: int(p.name.split("-")[1]))


def save(d):
    h = json.dumps({"w": {"dtype": "F64", "shape": [4], "data_offsets": [0, 32]}}).encode()
    (d / "model.safetensors").write_bytes(struct.pack("<Q", len(h)) + h + w.tobytes())
    (d / "trainer_state.json").write_text(
        json.dumps({"global_step": s + 1, "log_history": hist}, indent=2)
    )


if ck:
    st = json.loads((ck[-1] / "trainer_state.json").read_text())
    start, hist = st["global_step"], st["log_history"]
    w = np.frombuffer((ck[-1] / "model.safetensors").read_bytes()[-32:]).copy()
for s in range(start, N * EPOCHS):
    e = s // N
    if start % N and e == start // N and "--fixed" not in sys.argv:
        e = 0
    b = np.random.default_rng(e).permutation(320)[s % N * 8 :][:8]
    err = x[b] @ w - y[b]
    w = w - 0.02 * x[b].T @ err / 8
    rec = {
        "loss": round(float(np.mean(err**2)), 4),
        "learning_rate": 0.02,
        "epoch": round((s + 1) / N, 2),
    }
    hist.append(rec | {"step": s + 1})
    print(rec, flush=True)
    if "--jsonl" in sys.argv:
        with (out / "log.jsonl").open("a") as f:
            print(json.dumps(hist[-1]), file=f)
    time.sleep(0.012)
    if (s + 1) % 15 == 0:
        d = out / "tmp"
        d.mkdir(exist_ok=True)
        save(d)
        d.rename(out / f"checkpoint-{s + 1}")
save(out)
