"""The checks that a release must pass before anything is written."""
