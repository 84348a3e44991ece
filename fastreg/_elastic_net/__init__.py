"""The lasso and the elastic net: one fit, or a path of them for each fold of the rows.

The objective is the summed loss plus α Σ fⱼ (ρ |sⱼβⱼ| + (1 − ρ)/2 (sⱼβⱼ)²). The terms are shifted
but never rotated or recoded, since the penalty must stay a sum over them. Coefficients always
begin with an intercept, which a model without one holds at zero.
"""
