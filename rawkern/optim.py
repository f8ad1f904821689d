"""Optimizers, which update a tree of parameters in a few launches."""

from rawkern._api.optim.methods import SGD, AdamW

__all__ = ["SGD", "AdamW"]
