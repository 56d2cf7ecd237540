"""A library that was built for ABI 1 keeps working."""

import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock import plugin
from oarlock.testing import check_backend
from oarlock_cpu import _kernel_libraries
from tests.support import STRICT, assert_values, build_library, new_backend

FROZEN = Path(__file__).with_name("abi_1")
HEADER = Path(ol.get_include(), "oarlock.h").read_text()


def test_the_frozen_files_are_unedited():
    content = (FROZEN / "oarlock.h").read_bytes() + (FROZEN / "plugin.c").read_bytes()
    digest = "46aa8bc0d84a5a6748e5c6a26af955d7a38d9441480727c65cc4324ae6dc78f6"
    assert hashlib.sha256(content).hexdigest() == digest


@pytest.fixture(scope="module", params=["cpu", "frozen_device"])
def place(request, tmp_path_factory):
    """The place of the frozen plugin's backend, whose name is `on_` and then this."""
    kind, flags = request.param, ["-DDEVICE"] * (request.param != "cpu")
    backend = plugin.registry.backend(f"on_{kind}", place=kind, role="default" if flags else None)
    backend.load_library(
        build_library(FROZEN / "plugin.c", tmp_path_factory.mktemp(kind) / "a.so", *flags)
    )
    return kind


def test_the_frozen_plugin_computes(place):
    values = np.arange(0.5, 30_000, 0.5, np.float32)[1:].reshape(2, -1)
    with ol.use_backend(f"on_{place}", fallback="error"):
        x = ol.arange(0.5, 30_000, 0.5, device=place)[1:].reshape(2, -1)
        assert_values(x.T + 1 - x[::-1].T, values.T + 1 - values[::-1].T)
        assert_values(x[0, 6:0:-2].sum(keepdims=True), [9])
        x += x
        x[:, ::2] = 3
        assert_values(x[:, :2], [[3, 3], [3, 2 * values[1, 1]]])
        with pytest.raises(ol.NoKernelError, match="declined: not a vector"):
            x.sum()
        with pytest.raises(ZeroDivisionError, match="a zero"):
            ol.reciprocal(x - x).tolist()
        assert_values(ol.reciprocal(x[0, :1] + 1), [0.25])


@pytest.mark.parametrize("place", ["frozen_device"], indirect=True)
def test_the_frozen_plugin_provides_a_place(place):
    x = ol.asarray([1.0, 2], device=place)
    with ol.use_backend(None), pytest.warns(ol.FallbackWarning, match="through the host"):
        assert_values(x * x, [1, 4])
    assert ol.from_dlpack(x).data_ptr() == x.data_ptr()
    with pytest.raises(ValueError, match="no such stream"):
        x.__dlpack__(stream=13)
    with pytest.raises(ValueError, match="not available: there is one device"):
        x.to(f"{place}:1")
    with pytest.raises(MemoryError, match="the device is full"):
        ol.empty([2**30], device=place)


def test_a_library_built_against_the_current_header(tmp_path, request):
    source, library = request.path.with_name("outside_kernels.c"), tmp_path / "kernels.so"
    backend = new_backend()
    backend.load_library(build_library(source, library, f"-I{ol.get_include()}"))
    x = ol.arange(100_000, dtype="float32").reshape(2, -1).T
    with ol.use_backend(backend.name, fallback="error"):
        result = ol.sqrt(x)
        with pytest.raises(ValueError, match="sqrt: x must not be negative"):
            ol.sqrt(ol.asarray([1.0, -1]))
        with pytest.raises(ol.NoKernelError, match="declined: it needs an axis"):
            ol.sqrt(x[0, 0])
    assert np.array_equal(result, np.asarray(x) / 2)


def test_a_librarys_ops_and_dtypes_are_checked_unless_it_opts_out(tmp_path, request):
    text = request.path.with_name("outside_kernels.c").read_text()
    (source := tmp_path / "kernels.c").write_text(
        text.replace('"sqrt", "float32"', '"sqrt", "int8"')
    )
    library = build_library(source, tmp_path / "kernels.so", f"-I{ol.get_include()}")
    with pytest.raises(ValueError, match="sqrt has no int8 kernels"):
        new_backend().load_library(library)
    (backend := new_backend()).load_library(library, check=False)
    assert ol.introspect.find_backend(backend.name).kernels == {}
    with ol.use_backend(backend.name):
        assert_values(ol.sqrt(ol.asarray([9], "int8")), [3])
    with pytest.raises(ValueError, match="two int8 kernels for sqrt"):
        backend.load_library(library, check=False)


def test_cpu_cpp_passes_the_check_that_it_opts_out_of():
    default, checked = ol.introspect.find_backend("cpu_cpp"), new_backend()
    for path in _kernel_libraries(default.details["isa"]):
        checked.load_library(path)
    assert ol.introspect.find_backend(checked.name).kernels == default.kernels


def compatibility_checks():
    """Return C++ that compiles only beside a header that keeps all that the frozen one has."""
    text = re.sub(r"/\*.*?\*/", "", (FROZEN / "oarlock.h").read_text(), flags=re.DOTALL)
    constants = re.findall(r"(OARLOCK_\w+)(?: =)? (\d+)", text)
    lines = ['#include "oarlock.h"', "#include <type_traits>"]
    for name, value in constants:
        lines.append(f"static_assert({name} {'>=' if 'VERSION' in name else '=='} {value});")
    # Declaring these again is an error unless the types are the same.
    lines += re.findall(r"typedef \w+ \(\*.*?;", text)
    lines += [f'extern "C" {item}' for item in re.findall(r"^OARLOCK_EXPORT .*;", text, re.M)]
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text, re.DOTALL):
        declarations = body.split(";")[:-1]
        fields = [re.search(r"(\w+)(\)\(|\[|$)", item)[1] for item in declarations]
        lines.append(f"struct Old{name} {{{body}}};")
        relation = ">=" if fields[0] == "size" else "=="
        lines.append(f"static_assert(sizeof({name}) {relation} sizeof(Old{name}));")
        for field in fields:
            lines += [
                f"static_assert(offsetof({name}, {field}) == offsetof(Old{name}, {field}));",
                f"static_assert(std::is_same_v<decltype({name}::{field}), "
                f"decltype(Old{name}::{field})>);",
            ]
    return "\n".join(lines)


def compile_beside(header, folder, source, *command):
    (folder / "oarlock.h").write_text(header)
    arguments = [*command, *STRICT, "-fsyntax-only", f"-I{folder}", "-"]
    return subprocess.run(arguments, input=source, text=True, capture_output=True)


def incompatibility(header, folder):
    result = compile_beside(header, folder, compatibility_checks(), "c++", "-std=c++17", "-xc++")
    return result.stderr if result.returncode else None


def test_the_header_keeps_every_layout_and_constant(tmp_path):
    assert incompatibility(HEADER, tmp_path) is None


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("} OarlockLibrary;", "int more; } OarlockLibrary;", True),
        ("} OarlockTensor;", "int more; } OarlockTensor;", False),
        ("int32_t num_inputs;\n  int32_t num_outputs;", "int32_t num_outputs, num_inputs;", False),
        ("double real;", "int64_t real;", False),
        ("int64_t count, int64_t grain", "int64_t count, int32_t grain", False),
        ("int64_t end, int32_t worker", "int64_t end", False),
        ("oarlock_library(void)", "oarlock_library(int)", False),
        ("message[512]", "message[256]", False),
        ("OARLOCK_KERNEL_IN_PLACE = 2", "OARLOCK_KERNEL_IN_PLACE = 8", False),
        ("OARLOCK_MAX_RANK 64", "OARLOCK_MAX_RANK 65", False),
    ],
)
def test_only_growth_counts_as_compatible(tmp_path, old, new, is_compatible):
    header = (FROZEN / "oarlock.h").read_text()
    assert header.count(old) == 1
    assert (incompatibility(header.replace(old, new), tmp_path) is None) == is_compatible


@pytest.mark.parametrize("command", ["cc -std=c99 -xc", "c++ -std=c++11 -xc++"])
def test_the_header_compiles_alone(tmp_path, command):
    result = compile_beside(HEADER, tmp_path, '#include "oarlock.h"\n', *command.split(), "-Wextra")
    assert result.returncode == 0, result.stderr


KERNEL = '{sizeof(OarlockKernel), "%s", "%s", 0, run, NULL, NULL}'


def library_of(folder, kernels, abi=1, run=""):
    (folder / "a.c").write_text(f"""
        #include <oarlock.h>
        int32_t run(const OarlockCall* call) {{ {run} return OARLOCK_OK; }}
        const OarlockKernel kernels[] = {{{", ".join([*kernels, "{0}"])}}};
        const OarlockLibrary library = {{sizeof library, {abi}, {len(kernels)}, kernels, NULL}};
        const OarlockLibrary* oarlock_library(void) {{ return &library; }}
    """)
    return build_library(folder / "a.c", folder / "a.so", f"-I{ol.get_include()}")


@pytest.mark.parametrize(
    ("abi", "kernels", "message"),
    [
        (2, [], "needs ABI 2, and this oarlock provides ABI 1"),
        (0, [], "must set size, abi_version"),
        (1, ["{0}"], "kernel 0 of .* must set size, op, dtype and run"),
        (1, [KERNEL % ("addd", "float32")], r"'test\d+': unknown op 'addd'; did you mean 'add'"),
        (1, [KERNEL % ("add", "float33")], r"'test\d+': add: unknown dtype 'float33'"),
        (1, [KERNEL % ("add", "float32")] * 2, "two float32 kernels for add"),
    ],
)
def test_a_faulty_library_is_refused(tmp_path, abi, kernels, message):
    library = library_of(tmp_path, kernels, abi)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        new_backend().load_library(library)


def test_a_library_runs_its_backends_own_op(tmp_path):
    backend = new_backend()

    @backend.op(dtypes="int32", shape=lambda *, value: (), expected=[({"value": 7}, 7)])
    def constant(value: int) -> ol.Tensor: ...

    run = "*(int32_t*)call->outputs[0]->data = call->attributes[0]->integer;"
    backend.load_library(library_of(tmp_path, [KERNEL % (constant.__name__, "int32")], run=run))
    assert_values(constant(5), 5, "int32")
    check_backend(backend.name, jobs=0).assert_passed()


def test_a_file_that_is_no_kernel_library_is_refused(tmp_path):
    (tmp_path / "a.c").write_text("int unrelated;\n")
    with pytest.raises(RuntimeError, match="provides no oarlock_library"):
        new_backend().load_library(build_library(tmp_path / "a.c", tmp_path / "a.so"))
    with pytest.raises(RuntimeError, match="cannot load a kernel library"):
        new_backend().load_library(tmp_path / "a.c")
