"""The disk cache. An entry is a file that is usable as it lies, with a checksummed trailer after it."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rawkern._backends.binary import Binary

MAX_ENTRIES = 20_000
_LENGTH_BYTES, _DIGEST_BYTES = 8, 32
_LAYOUT = b"2"  # of the trailer. It is in every key, so releases that differ can share a folder.

_builders: list[int] = []  # the threads that are compiling
_builds = threading.Condition()


def folder() -> Path:
    chosen = os.environ.get("RAWKERN_CACHE_DIR")
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(chosen or f"{base}/rawkern").expanduser().absolute()


def path_of(name: str, key: str) -> Path:
    return folder() / f"{hashlib.sha256(_LAYOUT + key.encode()).hexdigest()[:32]}.{name}.rk"


def fetch(name: str, key: str, build: Callable[[], Binary]) -> tuple[Binary, Path]:
    """The entry for `key` and its file, built first if it is missing or damaged.

    Of the threads and processes that miss one entry together, one builds it and the others wait.
    """
    path = path_of(name, key)
    binary = _read(path)
    if binary is None:
        with _building(), _locked(path):
            binary = _read(path) or _build(path, build)
    return binary, path


@contextlib.contextmanager
def _building() -> Iterator[None]:
    with _builds:
        _builders.append(threading.get_ident())
    try:
        yield
    finally:
        with _builds:
            _builders.remove(threading.get_ident())
            _builds.notify_all()


@contextlib.contextmanager
def no_builds() -> Iterator[None]:
    """Wait for other threads' compiles, and start no more: a fork would copy the compilers' locks as held."""
    with _builds:
        _builds.wait_for(lambda: set(_builders) <= {threading.get_ident()})
        yield


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lock the entry's own file, which is empty until the built one replaces it.

    The system frees a killed process's lock, and the empty file then counts as a damaged entry. The lock
    only saves work, so where the file system has none, each process builds for itself.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would leave it to a forked child
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if not path.stat().st_size:  # the build failed
                    path.unlink()


def _build(path: Path, build: Callable[[], Binary]) -> Binary:
    start = time.perf_counter()
    binary = dataclasses.replace(build(), seconds=time.perf_counter() - start)
    try:
        _write(path, binary)
    except OSError as error:
        message = f"cannot write to the kernel cache ({error.strerror}); set RAWKERN_CACHE_DIR to move it"
        raise OSError(error.errno, message, str(path.parent)) from None
    return binary


def _read(path: Path) -> Binary | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    body, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        return None
    length = int.from_bytes(body[-_LENGTH_BYTES:], "little")
    entry, log, seconds, *lowered = json.loads(body[length:-_LENGTH_BYTES])
    return Binary(body[:length], entry, log, tuple(lowered), seconds)


def _write(path: Path, binary: Binary) -> None:
    notes = json.dumps([binary.entry, binary.log, binary.seconds, *binary.lowered]).encode()
    body = binary.image + notes + len(binary.image).to_bytes(_LENGTH_BYTES, "little")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The rename is atomic, so another process sees the whole entry or none of it.
    with tempfile.TemporaryDirectory(dir=path.parent) as workshop:
        draft = Path(workshop, path.name)
        draft.write_bytes(body + hashlib.sha256(body).digest())
        draft.replace(path)
    entries = [entry for entry in os.scandir(path.parent) if entry.name.endswith(".rk")]
    if len(entries) > MAX_ENTRIES:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns)[: len(entries) // 2]:
                os.unlink(entry)
