"""Gradient descent: with a constant step on the raw columns, or with steps taken from the data."""
