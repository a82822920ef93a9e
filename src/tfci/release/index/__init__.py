"""Package indexes: reading them, and uploading with twine."""
