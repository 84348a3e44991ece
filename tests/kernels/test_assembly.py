"""The kernels' arithmetic is done in vectors. A scalar loop would be right, and far slower."""

import platform
import re

import numpy as np
import pytest

from fastreg._data import Basis, Block, Columns
from fastreg._families import LOGISTIC, POISSON, Family
from fastreg._kernels.summaries import Derivatives

numba = pytest.importorskip("numba")


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
@pytest.mark.parametrize(
    "family",
    [LOGISTIC, POISSON, Family.named("binomial", "probit")],
    ids=["fused tile", "row by row", "with the observed information"],
)
def test_a_pass_is_vectorised(monkeypatch, family):
    from fastreg._kernels.compiled import families, glm, jit, tile, vector_ir

    # Numba cannot show the code of a kernel that it loaded from the cache.
    monkeypatch.setattr(numba.core.dispatcher.Dispatcher, "enable_caching", lambda _: None)
    fold = jit.kernel(jit.bind(glm._fold, of_family=families.tile_function(family)))
    monkeypatch.setitem(glm._FOLDS.kernels, family.name, fold)
    block, basis = Block(Columns.of(np.ones((4, 2))), y=np.ones(4)), Basis(True, np.zeros(2))
    total = Derivatives.zeros(1, 3, True, tile.zeros)
    glm.add_derivatives(total, block, basis, family, np.zeros((1, 3)))
    (assembly,) = fold.dispatchers[0].inspect_asm().values()

    def count(instruction):
        return len(re.findall(rf"^\s+v?{instruction}\s", assembly, re.MULTILINE))

    # The Gram micro-kernels: a register tile of products of vectors, with no branch among them.
    straight = re.split(r"^\.LBB.*|^\s+j\w+\s.*", assembly, flags=re.MULTILINE)
    counts = {len(re.findall(r"(?:mul|fmadd\d+)pd\s", part)) for part in straight}
    assert 3 * vector_ir.LANES in counts
    assert count("divpd") or family == POISSON  # the probabilities
    register = "zmm" if vector_ir.LANES == 8 else "[xy]mm"
    assert re.search(rf"psllq\s.*{register}", assembly)  # exp's power of two
    assert not re.search(r"\bexp\b", assembly)  # the C library's
