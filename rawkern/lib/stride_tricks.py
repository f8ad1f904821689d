"""Views in which several elements may lie at one address."""

from rawkern._api.numpy.shapes import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
