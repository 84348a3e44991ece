"""One reader for each kind of X, which yields its tables for fits and for predictions."""
