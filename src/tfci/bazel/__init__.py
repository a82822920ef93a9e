"""Bazel: its flags, its events, its exit codes, and running it."""
