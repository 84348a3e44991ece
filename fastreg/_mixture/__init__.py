"""Mixtures of regressions: one EM engine, into which a family and a membership model plug.

The objective is log L = Σᵢ wᵢ log Σₖ πₖ(zᵢ) fₖ(yᵢ | xᵢ). With groups, the outer sum runs over them,
and fₖ is the product of their rows' densities, each raised to its weight.
"""
