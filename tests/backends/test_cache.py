"""The disk cache."""

import errno
import fcntl
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import make_plan, python_command

import rawkern as rk
from rawkern._backends import cache, compiler
from rawkern._backends.binary import Binary
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.elementwise.maps import plan_copy

KERNEL = make_plan(plan_copy, [array_spec((5,), dtypes.INT8)] * 2).launches[0].kernel
BINARY = Binary(b"image", "entry")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RAWKERN_CACHE_DIR", str(tmp_path / "a cäche"))
    return tmp_path / "a cäche"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    binary, path = compiler.compile_kernel(KERNEL, "cuda", 80, "cubin")
    path.write_bytes(damage(path.read_bytes()))
    assert compiler.compile_kernel(KERNEL, "cuda", 80, "cubin")[0].image == binary.image
    assert cache._read(path).image == binary.image


def test_an_entry_remembers_how_long_it_took_to_build(folder, monkeypatch):
    monkeypatch.setattr(cache, "time", SimpleNamespace(perf_counter=iter([10.0, 12.5]).__next__))
    binary = Binary(b"image", "entry", "log", ("symbol",))
    built, found = (cache.fetch("k", "key", build)[0] for build in (lambda: binary, pytest.fail))
    assert (built.seconds, found.seconds, found) == (2.5, 2.5, binary)


def test_the_figures_are_those_of_one_kernel_among_several():
    log = "".join(
        f"Compiling entry function '{name}'\nUsed {count} registers\n"
        for name, count in (("a", 9), ("ab", 99))
    )
    assert [Binary(b"", entry, log).registers for entry in ("a", "ab")] == [9, 99]


@pytest.mark.twins
def test_the_key_covers_the_architecture_and_all_that_is_included(folder, tmp_path, monkeypatch, backend):
    module = compiler.backend_module(backend)
    monkeypatch.setattr(module, "SOURCES", shutil.copytree(module.SOURCES, tmp_path / "sources"))
    monkeypatch.setattr(module, "compile_kernel", lambda *_: BINARY)
    monkeypatch.setattr(compiler, "sources_digest", compiler.sources_digest.__wrapped__)
    paths = [compiler.compile_kernel(KERNEL, backend, arch, "cubin")[1] for arch in (80, 80, 90)]
    deepest = module.SOURCES / ("lib/base.cuh" if backend == "cuda" else "lib/llvm/builtin.py")
    deepest.write_text(deepest.read_text() + "\n")
    paths.append(compiler.compile_kernel(KERNEL, backend, 80, "cubin")[1])
    assert paths[0] == paths[1] and len(set(paths)) == 3


def test_processes_share_a_cache(folder):
    compiled = "compiler.compile_kernel(KERNEL, 'cuda', 80, 'cubin')[0]"
    code = f"from backends.test_cache import *\nprint(len({compiled}.image))"
    processes = [subprocess.Popen(**python_command(code)) for _ in range(3)]
    sizes = {int(process.communicate(timeout=300)[0]) for process in processes}
    (entry,) = folder.iterdir()
    assert sizes == {len(cache._read(entry).image)}


@pytest.fixture
def locking(monkeypatch):
    """Counts up each time that a thread is about to lock an entry."""
    arrivals, flock = threading.Semaphore(0), fcntl.flock

    def counted(file, operation):
        if operation == fcntl.LOCK_EX:
            arrivals.release()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", counted)
    return arrivals


def test_threads_that_miss_one_entry_build_it_once(folder, locking):
    builds = []

    def build():
        builds.append(all(locking.acquire(timeout=60) for _ in range(3)))  # so all three have missed
        return BINARY

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: cache.fetch("k", "key", build), range(3)))
    assert builds == [True] and found == [(BINARY, *folder.iterdir())] * 3


def test_different_entries_are_built_at_once(folder):
    both = threading.Barrier(2, timeout=60)

    def build():
        both.wait()
        return BINARY

    with ThreadPoolExecutor(2) as pool:
        paths = {path for _, path in pool.map(lambda key: cache.fetch("k", key, build), "ab")}
    assert len(paths) == 2 and paths == set(folder.iterdir())


def test_a_waiting_process_takes_over_from_one_that_is_killed(folder, locking):
    code = "rk._backends.cache.fetch('k', 'key', lambda: print('building', flush=True) or input())"
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(**python_command(code), stdin=subprocess.PIPE) as builder,
    ):
        assert builder.stdout.readline() == "building\n"
        (entry,) = folder.iterdir()
        with entry.open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        waiting = pool.submit(cache.fetch, "k", "key", lambda: BINARY)
        assert locking.acquire(timeout=60)
        builder.kill()
    assert waiting.result() == (BINARY, *folder.iterdir())


def test_a_failed_build_leaves_nothing(folder):
    with pytest.raises(ZeroDivisionError):
        cache.fetch("k", "key", lambda: 1 / 0)
    assert list(folder.iterdir()) == []


def test_a_hit_writes_nothing_and_a_miss_needs_no_locks(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    built = cache.fetch("k", "key", lambda: BINARY)
    for writing in ("_locked", "_write"):  # root could write to a read-only folder
        monkeypatch.setattr(cache, writing, pytest.fail)
    assert cache.fetch("k", "key", pytest.fail) == built == (BINARY, *folder.iterdir())


@pytest.mark.gpu
def test_a_kernel_loads_though_another_process_replaces_its_entry(folder, monkeypatch):
    def replaced(*arguments):
        binary, path = compiler.compile_kernel(*arguments)
        path.write_bytes(b"")
        return binary, path

    monkeypatch.setattr("rawkern._runtime.gpu.compile_kernel", replaced)
    assert rk.fuse(lambda x: x * 1234.5)(rk.asarray([2.0])).item() == 2469


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    for number in range(5):
        path = cache.fetch(f"k{number}", "key", lambda: BINARY)[1]
        os.utime(path, (number, number))
    assert sorted(entry.name.split(".")[1] for entry in folder.iterdir()) == ["k2", "k3", "k4"]


def test_a_folder_that_cannot_be_written_is_named(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(OSError, match="RAWKERN_CACHE_DIR"):
        cache.fetch("k", "key", lambda: BINARY)
