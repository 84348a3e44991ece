"""Rows in memory: checked, surveyed, and encoded as blocks."""
