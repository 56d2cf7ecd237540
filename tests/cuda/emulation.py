"""Builds the stand-in for NVIDIA's driver and cuBLAS, and the backend's kernels for the host."""

import fcntl
import hashlib
import importlib.metadata
import itertools
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import oarlock as ol
from oarlock_cuda import _cache, _launcher, _toolkit

SOURCES = Path(__file__).parent / "standin"
ARCHITECTURE = 90
KERNELS_IN_A_LIBRARY = 120
# Switching between fibers is a long jump that fortified builds refuse.
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
# A misaligned load, which is fatal on a GPU, is so here too.
TRAPS = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
KERNEL_FLAGS = ["-O1", "-ffp-contract=off", *TRAPS, f"-I{SOURCES}"]


def compile_library(output, *arguments):
    result = subprocess.run(
        ["c++", *FLAGS, "-o", output, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[:4000]
    return output


def build_kernels(output, sources, headers=_toolkit.KERNEL_FOLDER):
    output.with_suffix(".cpp").write_text("".join(sources))
    return compile_library(output, *KERNEL_FLAGS, f"-I{headers}", output.with_suffix(".cpp"))


def build_launcher(code):
    """Build a copy of the launch code, beside that folder."""
    whole = code.with_name("all.cpp")
    whole.write_text("".join(f'#include "{path}"\n' for path in sorted(code.rglob("*.cpp"))))
    includes = [f"-I{path}" for path in (code, _toolkit.KERNEL_FOLDER, ol.get_include())]
    return compile_library(code.with_name("launcher.so"), *includes, whole)


def build(cache, ahead=False):
    """Return the variables under which a new process finds two stand-in GPUs.

    A kernel is built when it is first launched. For a run that launches most of them, it is faster
    to build `ahead` all but the generated ones. Each library is named by all that goes into it, so
    an edit rebuilds only what it touches.
    """
    cache, sources = Path(cache), _launcher.kernel_sources()
    folder = cache / _digest(*sorted(SOURCES.iterdir()), Path(__file__))
    libraries = [folder / name for name in ("libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13")]
    shares = _shares(sources) if ahead else []
    parts = {cache / f"{_kernels_digest(share)}.so": share for share in shares}
    own = cache / _cache.entry_path(folder.name + "".join(sources), ARCHITECTURE).stem
    compiler = ["c++", *FLAGS, *KERNEL_FLAGS, "-include", str(folder / "maths.h"), "-xc++", "-"]
    variables = {
        "LD_PRELOAD": " ".join(map(str, libraries)),
        "STANDIN_KERNELS": ":".join(map(str, parts)),
        "STANDIN_COMPILER": shlex.join([*compiler, f"-I{_toolkit.KERNEL_FOLDER}"]),
        "STANDIN_BUILT": str(own),
        "XDG_CACHE_HOME": str(own),
        "OARLOCK_CUDA_CACHE": "",
        "OARLOCK_CUDA_EXACT_BLOCKS": "1",
    }

    def fill_own_folder():
        shutil.rmtree(own, ignore_errors=True)
        with mock.patch.dict(os.environ, variables):
            for source in sources:  # The stand-in takes a kernel's source in place of its cubin.
                _cache.store(_cache.entry_path(source, ARCHITECTURE), source.encode())
        for header in _toolkit.headers():
            built = cache.resolve() / _kernels_digest([f'#include "{header}"'])
            built.mkdir(exist_ok=True)
            (own / header).symlink_to(built)

    folder.mkdir(parents=True, exist_ok=True)
    _once(folder, _build_driver, *libraries)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda part: _once(part, build_kernels, part, parts[part]), parts))
    _once(own, fill_own_folder)
    return variables


def with_fault(standin, folder, file, old, new):
    """Return the variables for a stand-in whose kernels have `new` in place of `old`."""
    headers = shutil.copytree(_toolkit.KERNEL_FOLDER, folder / "kernels")
    plant(headers / file, old, new)
    for header in _toolkit.headers():
        if any(path.name == file for path in _included_by(f'#include "{header}"')):
            (folder / header).mkdir()
        else:
            (folder / header).symlink_to(Path(standin["STANDIN_BUILT"], header))
    compiler = [*shlex.split(standin["STANDIN_COMPILER"])[:-1], f"-I{headers}"]
    return standin | {
        "STANDIN_KERNELS": "",
        "STANDIN_COMPILER": shlex.join(compiler),
        "STANDIN_BUILT": str(folder),
    }


def plant(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def _once(product, make, *arguments):
    with open(product.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers comes here.
        if not product.with_suffix(".complete").exists():
            make(*arguments)
            product.with_suffix(".complete").touch()


def _digest(*inputs):
    contents = [item.read_bytes() if isinstance(item, Path) else item for item in inputs]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def _shares(sources):
    """Yield lists of kernels that include the same header."""
    for _, group in itertools.groupby(sorted(sources), lambda source: source.splitlines()[0]):
        while share := list(itertools.islice(group, KERNELS_IN_A_LIBRARY)):
            yield share


def _kernels_digest(sources):
    headers = _included_by(sources[0])
    return _digest(sources, Path(__file__), *sorted(headers, key=lambda path: path.name))


def _included_by(text):
    found = set()
    for name in re.findall(r'#include ["<](\w+\.(?:cuh|h))[">]', text):
        paths = [folder / name for folder in (SOURCES, _toolkit.KERNEL_FOLDER)]
        for path in [path for path in paths if path.exists()][:1]:
            found |= {path} | _included_by(path.read_text())
    return found


def _build_driver(driver, blas, blas_lt):
    files = importlib.metadata.files("nvidia-cuda-runtime")
    include = next(path for path in files if path.name == "cuda.h").locate().parent
    for library, *inputs in [
        (driver, *(path for path in sorted(SOURCES.glob("*.cpp")) if path.stem != "blas")),
        (blas, SOURCES / "blas.cpp", driver),
        (blas_lt, "-xc++", os.devnull),  # So that the real one is not loaded beside it.
    ]:
        compile_library(
            library, "-O2", f"-isystem{include}", f"-Wl,-soname,{library.name}", *inputs
        )
    # Reading this header takes longer than compiling a kernel does, so it is precompiled.
    (maths := driver.with_name("maths.h")).write_text("#include <math.h>\n")
    compile_library(f"{maths}.gch", *KERNEL_FLAGS, "-c", "-xc++-header", maths)
