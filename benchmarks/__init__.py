"""fastreg against its peers. `cases.py` is the registry; docs/performance.md has the method."""
