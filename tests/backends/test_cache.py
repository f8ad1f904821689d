"""The disk cache."""

import os
import shutil
import subprocess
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


def test_the_key_covers_the_architecture_and_all_that_is_included(folder, tmp_path, monkeypatch, backend):
    module = compiler.backend_module(backend)
    monkeypatch.setattr(module, "SOURCES", shutil.copytree(module.SOURCES, tmp_path / "sources"))
    monkeypatch.setattr(module, "compile_kernel", lambda *_: Binary(b"image", "entry"))
    monkeypatch.setattr(compiler, "sources_digest", compiler.sources_digest.__wrapped__)
    paths = [compiler.compile_kernel(KERNEL, backend, arch, "cubin")[1] for arch in (80, 80, 90)]
    deepest = module.SOURCES / ("lib/base.cuh" if backend == "cuda" else "lib/llvm/builtin.py")
    deepest.write_text(deepest.read_text() + "\n")
    paths.append(compiler.compile_kernel(KERNEL, backend, 80, "cubin")[1])
    assert paths[0] == paths[1] and len(set(paths)) == 3


def test_processes_share_a_cache(folder):
    code = (
        "from test_cache import *\nprint(len(compiler.compile_kernel(KERNEL, 'cuda', 80, 'cubin')[0].image))"
    )
    processes = [subprocess.Popen(**python_command(code)) for _ in range(3)]
    sizes = {int(process.communicate(timeout=300)[0]) for process in processes}
    (entry,) = folder.iterdir()
    assert sizes == {len(cache._read(entry).image)}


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
        path = cache.fetch(f"k{number}", "key", lambda: Binary(b"image", "entry"))[1]
        os.utime(path, (number, number))
    assert sorted(entry.name.split(".")[1] for entry in folder.iterdir()) == ["k2", "k3", "k4"]


def test_a_folder_that_cannot_be_written_is_named(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(OSError, match="RAWKERN_CACHE_DIR"):
        cache.fetch("k", "key", lambda: Binary(b"image", "entry"))
