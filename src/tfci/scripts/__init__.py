"""A checkout's bash scripts: deciding whether one is plain, tracing it, and running it live."""
