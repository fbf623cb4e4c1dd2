"""A PyTorch script that seeds its model but not its loader.

n3check repeat -- python examples/commands/torch_loader.py {out}            # disagree
n3check repeat -- python examples/commands/torch_loader.py {out} --fixed    # agree
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

out = Path(sys.argv[1])
torch.manual_seed(0)
x = torch.randn(256, 8)
y = x.sum(dim=1, keepdim=True).sin()
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-2)

# torch.manual_seed does not reach NumPy's generators.
shuffler = np.random.default_rng(0 if "--fixed" in sys.argv else None)

with (out / "log.csv").open("w") as log:
    print("epoch,loss", file=log)
    for epoch in range(10):
        order = shuffler.permutation(len(x))
        for inputs, targets in DataLoader(TensorDataset(x, y), 32, sampler=order.tolist()):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
        print(f"{epoch},{loss.item()}", file=log)
np.save(out / "order.npy", order)
np.savez(out / "weights.npz", **{name: w.numpy() for name, w in model.state_dict().items()})
