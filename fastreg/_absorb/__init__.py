"""Absorbed effects: the fit with a dummy for each level, from columns that are residualised."""
