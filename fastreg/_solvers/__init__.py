"""The solvers: NumPy and SciPy on the small summaries that passes return."""
