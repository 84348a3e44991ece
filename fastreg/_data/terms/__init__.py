"""Which terms a model makes of its columns, and the schema that records them."""
