"""The kernels that encode a table. Their NumPy forms are in `_data`, which lies below this."""

from fastreg._data import NUMPY_ENCODER, Encoder


def load_encoder(backend: str) -> Encoder:
    return NUMPY_ENCODER
