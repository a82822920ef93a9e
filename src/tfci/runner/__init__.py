"""Running a plan, and recording the results."""
