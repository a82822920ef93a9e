from ._native import greeting

__all__ = ["greeting"]
