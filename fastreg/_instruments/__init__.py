"""Two-stage least squares, from the factor of one regression on all the columns."""
