"""A fit for each group, all from the same passes. Arrays have a first axis for the groups."""
