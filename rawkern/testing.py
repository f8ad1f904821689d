"""NumPy's assertions, on copies of device arrays on the host."""

from collections.abc import Callable as _Callable

import numpy as _np

from rawkern._api.interop.files import on_host as _on_host
from rawkern._api.operands import holds_device_array as _holds_device_array
from rawkern._api.operands import is_device_array as _is_device_array


def _downloading(name: str) -> _Callable[..., None]:
    def download(value: object) -> object:
        return _on_host(value) if _is_device_array(value) or _holds_device_array(value) else value

    def check(*args: object, **kwargs: object) -> None:
        __tracebackhide__ = True
        getattr(_np.testing, name)(*map(download, args), **{key: download(it) for key, it in kwargs.items()})

    check.__name__ = check.__qualname__ = name
    check.__doc__ = f"Call `numpy.testing.{name}` with `args` and `kwargs`, whose arrays are downloaded."
    return check


assert_allclose = _downloading("assert_allclose")
assert_almost_equal = _downloading("assert_almost_equal")
assert_array_almost_equal = _downloading("assert_array_almost_equal")
assert_array_almost_equal_nulp = _downloading("assert_array_almost_equal_nulp")
assert_array_equal = _downloading("assert_array_equal")
assert_array_less = _downloading("assert_array_less")
assert_array_max_ulp = _downloading("assert_array_max_ulp")
assert_equal = _downloading("assert_equal")

__all__ = [
    "assert_allclose", "assert_almost_equal", "assert_array_almost_equal", "assert_array_almost_equal_nulp",
    "assert_array_equal", "assert_array_less", "assert_array_max_ulp", "assert_equal",
]  # fmt: skip
