"""Every kernel runs, in both languages, and compiles to the code that was meant."""

import pickle
import re
import shutil
import subprocess

import pytest
from catalog import CASES, WIDENS, run_all
from cuda.pathfinder import find_nvidia_binary_utility
from support import BACKENDS, assert_close, python_command, run_python

import rawkern as rk
from rawkern._backends.compiler import backend_module, compile_kernel
from rawkern._runtime.devices import get_device
from rawkern.sim._ptx import parse

# The kernels whose code depends on the card, or that do the matrix work of older ones. For the others, the
# check for sm_80 and Numba's run on sm_75 are left to the sweep.
DEPEND_ON_THE_CARD = (
    *("attention_tiled", "attention_backward_tiled", "conv_mma", "gemm_mma", "gemm_tiled"),
    *("gemm_combine", "pad_rows", "norm_row", "row_program"),
)


def unless_it_depends_on_the_card(name):
    return [] if CASES[name].kernel in DEPEND_ON_THE_CARD else [pytest.mark.sweep]


def assert_within(found, expected, case):
    if case.ulps:
        assert_close(found, expected, ulps=case.ulps, scale=abs(expected.astype(float)).max())
    else:
        assert_close(found, expected.astype(found.dtype), ulps=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_kernel_has_a_twin_and_a_case(backend):
    files = backend_module(backend).SOURCES.glob("*/*.cu" if backend == "cuda" else "*/*.py")
    kernels = {file.stem for file in files if re.search(r"__global__|^def build\(", file.read_text(), re.M)}
    assert kernels == {case.kernel for case in CASES.values()}


def assert_compiles_to_what_was_meant(case, kernel, backend, arch):
    ptx = compile_kernel(kernel, backend, arch, "ptx")[0]
    found = [parameter.nbytes for parameter in parse(ptx.image.decode()).functions[ptx.entry].parameters]
    sizes = [[field.nbytes for field in param.fields] for param in kernel.params]
    if backend == "cuda":
        assert found == [max(sum(group), 1) for group in sizes]
    else:
        assert found == [size for group in sizes for size in group]
    binary, path = compile_kernel(kernel, backend, arch, "cubin")
    command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", "--no-dataflow", path]
    sass = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert binary.registers and not binary.local_bytes
    assert not re.search(r"serializ|setmaxnreg", binary.log)
    means_float64 = {"DADD", WIDENS} & set(case.sass)
    assert means_float64 or not re.search(r"\b(DADD|DMUL|DFMA|DSETP)\b|\.F64", sass)
    assert [meant for meant in case.sass if meant not in sass] == []


def assert_compiles_for_sm_80(case, backend):
    with rk.options(backend="cuda"):  # the twins share a plan, and this finds it sooner
        kernel = case.result(80)[1][0].kernel
    assert_compiles_to_what_was_meant(case, kernel, backend, 80)


@pytest.mark.twins
@pytest.mark.smoke
@pytest.mark.parametrize("name", CASES)
def test_the_case_is_right_and_compiles_to_what_was_meant(backend, name):
    """These are one test, as Numba's work on a kernel serves its next compile only if that comes soon."""
    case = CASES[name]
    result, launches = case.result()
    assert launches
    assert_within(result, case.expected(), case)
    if case.newest >= 90:
        assert_compiles_to_what_was_meant(case, launches[0].kernel, backend, 90)
    if case.arch <= 80 and case.kernel in DEPEND_ON_THE_CARD:
        assert_compiles_for_sm_80(case, backend)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [name for name, case in CASES.items() if case.arch <= 80 and case.kernel not in DEPEND_ON_THE_CARD],
)
def test_the_other_cases_compile_for_sm_80(backend, name):
    assert_compiles_for_sm_80(CASES[name], backend)


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        pytest.param(backend, name, marks=unless_it_depends_on_the_card(name) if backend == "numba" else [])
        for backend in BACKENDS
        for name, case in CASES.items()
        if case.arch == 75
    ],
    indirect=["backend"],
)
def test_the_case_is_right_on_the_oldest_card(backend, name):
    with rk.sim.configure(seed=1):
        assert_within(CASES[name].result(75)[0], CASES[name].expected(), CASES[name])


@pytest.mark.gpu
def test_the_simulator_and_the_gpu_agree(tmp_path):
    saved = tmp_path / "simulated.pickle"
    code = f"import catalog, pickle\nwith open({str(saved)!r}, 'wb') as f: pickle.dump(catalog.run_all(), f)"
    run_python(code, RAWKERN_DEVICE="sim")
    simulated = pickle.loads(saved.read_bytes())
    assert not get_device().simulated
    for name, result in run_all().items():
        assert_within(result, simulated[name], CASES[name.rpartition(" in ")[0]])


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    # Without the pool, each array is an allocation of its own, whose bounds the sanitizer knows.
    command = python_command(
        "import catalog, cupy\ncupy.cuda.set_allocator(None)\nprint(len(catalog.run_all()), 'ran')"
    )
    # cuda.bindings asks the driver for functions that it may lack, which counts as an API error.
    flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--show-backtrace", "no"]
    command["args"] = ["compute-sanitizer", *flags, *command["args"]]
    ran = subprocess.run(**command, timeout=600)
    assert ran.returncode == 0 and f"{2 * len(CASES)} ran" in ran.stdout, (
        ran.stdout[-3000:] + ran.stderr[-1000:]
    )
