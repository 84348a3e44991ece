"""Fast, exact regression on many rows."""

__version__ = "0.1.0"
