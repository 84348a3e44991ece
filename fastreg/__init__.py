"""Fast, exact regression on many rows."""
