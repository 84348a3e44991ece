"""Least squares for many outcomes on one design, in shared passes."""
