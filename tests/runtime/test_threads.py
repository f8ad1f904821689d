"""Threads and forks: none waits for another without need, and none spoils another's capture."""

import gc
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import busy, on_the_simulator, python_command

import rawkern as rk
from rawkern._python import source
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import shared_by

PATIENCE = 60


@pytest.fixture
def elsewhere():
    """Calls a function on another thread, and fails if that gets stuck."""
    pool = ThreadPoolExecutor(2)
    yield lambda function: pool.submit(function).result(PATIENCE)
    pool.shutdown(wait=False)


def test_synchronize_works_while_another_thread_captures(elsewhere):
    x, host = rk.ones(3), rk.pinned_empty(3)

    def work_and_wait():
        with rk.Stream():
            busy()
            rk.copyto(host, x + x)
        rk.synchronize()
        return host.tolist()

    def captured():
        y = x + x
        assert elsewhere(work_and_wait) == [2] * 3
        return y + y

    assert rk.capture(captured)().tolist() == [4] * 3


def test_a_capture_starts_only_after_a_wait_for_the_device(monkeypatch):
    x, device, order = rk.ones(3), get_device(), []
    inside, shared, original = threading.Event(), shared_by(device), device.synchronize

    def slow():
        inside.set()
        for _ in range(100 * PATIENCE):
            if shared.captures:
                break
            threading.Event().wait(0.01)
        original()
        order.append("wait")

    monkeypatch.setattr(device, "synchronize", slow)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(rk.synchronize)
        assert inside.wait(PATIENCE)
        graph = rk.capture(lambda: order.append("capture") or x + x)
        waiting.result(PATIENCE)
    assert order == ["wait", "capture"] and float(graph()[0]) == 2


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_a_stuck_launch_holds_up_no_other_device(elsewhere):
    def work():
        with rk.sim.use_device(1):
            x, host = rk.asarray(np.ones(3)), rk.pinned_empty(3)
            with rk.Stream():
                rk.copyto(host, rk.capture(rk.add, x, x)())
            del x
            rk.synchronize()
            return host.tolist()

    with rk.Stream():
        retired = rk.ones(3)
    retired + retired
    del retired
    with shared_by(get_device(0)).lock:  # as a launch into a full queue holds it
        assert elsewhere(work) == [2] * 3


@pytest.mark.parametrize("wait", [rk.synchronize, lambda: ordering.await_retired(shared_by(get_device()))])
def test_no_lock_is_held_while_waiting(monkeypatch, elsewhere, wait):
    device, x, seen = get_device(), rk.ones(3), []
    with rk.Stream():
        retired = x + x
    retired + retired
    del retired

    def waiting(*_):
        seen.append(elsewhere(lambda: shared_by(device).lock.acquire(timeout=PATIENCE / 2) and release()))

    def release():
        shared_by(device).lock.release()
        return True

    with monkeypatch.context() as patch:
        patch.setattr(ordering.StreamState, "is_idle", lambda _: False)
        patch.setattr(device.event_type, "done", False)
        patch.setattr(device.event_type, "synchronize", waiting)
        patch.setattr(device, "synchronize", waiting)
        wait()
    assert seen and all(seen)


FORKS = """
import os, signal, threading
x, stop, started = rk.ones(2000), threading.Event(), threading.Event()

def launch():
    while not stop.is_set():
        with rk.Stream():
            float((x + x)[0])
        started.set()

thread = threading.Thread(target=launch)
thread.start()
started.wait()
for _ in range(10):
    child = os.fork()
    if not child:
        signal.alarm(20)
        for use in (lambda: (x + x)[0], lambda: rk.synchronize() or 2, lambda: rk.asarray([2.0])):
            try:
                print(float(use()), flush=True)
            except RuntimeError as error:
                print(error, flush=True)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        break
stop.set()
thread.join()
"""


def test_a_forked_child_works_on_the_simulator_and_raises_on_a_gpu():
    ran = subprocess.run(**python_command(FORKS), timeout=5 * PATIENCE)
    expected = "2.0" if get_device().simulated else "CUDA cannot be used in a process that was forked"
    assert ran.stdout.count(expected) == 30 and not ran.returncode, ran.stdout + ran.stderr


def test_two_threads_read_source_at_once():
    """The collector's callback hands over to the other thread in the middle of each parse."""
    text, thresholds = "x = [[1, 2], [3, 4]]\n" * 300, gc.get_threshold()

    def read(depth):
        return read(depth - 1) if depth else len(source._parsed.__wrapped__(text)[1])

    gc.callbacks.append(lambda phase, info: time.sleep(1e-4))
    gc.set_threshold(500)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(read, range(8))) == [0] * 8
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
