"""Run TensorFlow's CI build-and-release pipeline from its own env files."""

__version__ = "0.2.0"
