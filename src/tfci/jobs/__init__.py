"""The jobs. Each turns settings into a plan."""
