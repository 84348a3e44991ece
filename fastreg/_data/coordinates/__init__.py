"""The working coordinates of a model's terms, and the names that users see."""
