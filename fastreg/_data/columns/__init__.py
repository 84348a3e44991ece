"""The user's columns, from any library, read as numbers or as coded labels."""
