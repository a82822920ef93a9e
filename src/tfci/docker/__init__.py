"""The container engine, the checkout's container, and images."""
