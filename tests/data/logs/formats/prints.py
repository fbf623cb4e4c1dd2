"""Only prints. With `noisy`, the runs part at epoch 4."""

import random
import sys

shift = random.uniform(0.1, 9) if "noisy" in sys.argv else 0
for epoch in range(1, 11):
    loss = 2 / epoch + shift * (epoch > 3)
    print(f"Epoch: {epoch:04d} loss_train: {loss:.6f} time: {random.random():.4f}s")
