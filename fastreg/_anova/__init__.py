"""F and likelihood-ratio tests of nested fits."""

from fastreg._anova.table import anova
