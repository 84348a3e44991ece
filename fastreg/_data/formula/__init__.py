"""Formulas: from text to terms, and the expressions that compute their columns."""
