"""What becomes of rawkern in the child of `os.fork`, which has only the thread that called it."""

import contextlib
import os
import threading

from rawkern._backends import cache
from rawkern._core import memo
from rawkern._runtime import shared


def keep_simulator_whole(interpreter_lock: threading.RLock) -> None:
    """Have a fork wait until no other thread is part of the way through a compile or a launch."""
    held: list[contextlib.ExitStack] = []

    def before() -> None:
        stack = contextlib.ExitStack()
        # In the order in which other threads nest them.
        stack.enter_context(cache.no_builds())
        stack.enter_context(shared.registry_lock)
        for it in shared.of_every_device():
            stack.enter_context(it.lock)
            stack.enter_context(it.regions.lock)
        stack.enter_context(memo.lock)
        stack.enter_context(interpreter_lock)
        held.append(stack)

    def in_child() -> None:
        for it in shared.of_every_device():
            it.device_waits = 0
        held.pop().close()

    os.register_at_fork(before=before, after_in_parent=lambda: held.pop().close(), after_in_child=in_child)
