"""The diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.

Ten measurements of each of 442 patients, and how far the disease had gone a year later.
"""

import numpy as np
from sklearn.datasets import load_diabetes

_x, _y = load_diabetes(return_X_y=True)
_order = np.random.default_rng(0).permutation(len(_x))
_x, _y = (array[_order].reshape(len(_order), -1) for array in (_x, _y))
_x, _y = ((array - array[:340].mean(axis=0)) / array[:340].std(axis=0) for array in (_x, _y))

X, Y = _x[:340], _y[:340]
VALIDATION = _x[340:], _y[340:]
