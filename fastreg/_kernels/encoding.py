"""The kernels that encode a table. Their NumPy forms are in `_data`, which lies below this."""

from fastreg._data import NUMPY_ENCODER, Encoder
from fastreg._kernels import load_part


def load_encoder(backend: str) -> Encoder:
    return NUMPY_ENCODER if backend == "numpy" else load_part(backend, "encoding").ENCODER
