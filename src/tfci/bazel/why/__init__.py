"""Recording what Bazel ran, and finding out why it ran."""
