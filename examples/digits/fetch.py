"""Write scikit-learn's handwritten digits as a `.npy` file: 64 pixels and a label in each row."""

import sys

import numpy as np
from sklearn.datasets import load_digits

pixels, labels = load_digits(return_X_y=True)
np.save(
    sys.argv[1] if len(sys.argv) > 1 else "digits.npy", np.c_[pixels, labels].astype(np.float32)
)
