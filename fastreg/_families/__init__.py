"""A family is a distribution for y, and a link from its mean μ to the linear predictor η."""

from fastreg._families.deviances import NegativeBinomial, Normal
from fastreg._families.distributions import Distribution, LocationScale
from fastreg._families.family import LINEAR, LOGISTIC, MULTINOMIAL, POISSON, Family, kinds_of
from fastreg._families.links import Link, Mean
