"""Marks each test by what it needs, and as `quick` if it needs nothing: see docs/testing.md.

What a file imports at its top is read from its source, so that `-m quick` can pass over the file
where those packages are missing. Other needs are in LISTED, or for one case in its `pytest.param`.
"""

import ast
from functools import cache
from pathlib import Path

from tests.support import ROOT

EXAMPLES = ROOT / "examples"
# The packages of the `test` extra that `quicktest` lacks, by their marker.
PACKAGES = {
    "torch": "onnxscript torch transformers",
    "extras": """PIL charset_normalizer einops huggingface_hub jinja2 matplotlib mpi4py piper
        pyopencl rapidocr scipy sklearn tokenizers""",
}
# Folders, files and test functions, from tests/.
LISTED = {
    "torch": "cli/test_bench.py",
    "nvidia": "cuda",
    "models": """
        cuda/on_gpu/test_example.py
        examples/test_chat.py
        examples/test_gpt2.py
        examples/test_opencl.py::test_a_published_model_gives_onnx_runtimes_outputs
        examples/test_read_text.py
        examples/test_resnet.py
        examples/test_semantic_search.py
        examples/test_speak.py
        onnx/test_published.py
        """,
    "extras": """
        cli/test_bench_files.py::test_a_plot_has_every_size_and_limit_and_its_run_can_be_compared
        cli/test_bench_files.py::test_all_tabulates_and_draws_what_benchmarks_report
        cli/test_cli.py::test_bad_input_is_one_message
        cli/test_text.py::test_an_ops_name_in_another_script_in_plots_and_traces
        distributed
        examples
        passes/test_lowering.py::test_a_warm_plan_only_launches
        passes/test_lowering.py::test_models_give_the_same_on_a_device
        """,
    "slow": """
        cli/test_bench_model.py
        compilers/test_kit.py::test_every_op_means_what_its_view_says
        cpu_cpp/test_conformance.py
        dispatch/test_primitives.py::test_decompositions_for_devices_match_the_reference
        formats/test_damage.py::test_mutated_models_run_or_raise
        jit/test_memory.py
        kit
        onnx/export/test_every_op.py
        onnx/test_fuzzing.py
        onnx/test_operators.py
        onnx/test_standard.py
        passes/test_lowering.py::test_an_expanded_op_gives_what_it_gives_eagerly
        recording/test_every_shape_rule.py
        runtime/test_leaks.py
        static/test_every_op.py::test_both_modes_agree
        surface/test_surface.py::test_the_surface_is_as_recorded
        """,
}
_LISTED_PATHS = {
    marker: {ROOT / "tests" / name for name in names.split()} for marker, names in LISTED.items()
}


@cache
def _imported_by(path):
    """Return the packages that loading a file imports, through any other tests or examples."""
    packages = set()
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            modules = [item.name for item in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            modules = [f"{statement.module}.{item.name}" for item in statement.names]
            modules.append(statement.module)
        else:
            continue
        for module in modules:
            files = (folder / f"{module.replace('.', '/')}.py" for folder in (ROOT, EXAMPLES))
            ours = next(filter(Path.is_file, files), None)
            packages |= _imported_by(ours) if ours else {module.partition(".")[0]}
    return packages


@cache
def markers_of(path, function=None):
    """Return the markers of a folder or a file, or of one test function in it."""
    names = {path, *path.parents, path.with_name(f"{path.name}::{function}")}
    imported = _imported_by(path) if path.suffix == ".py" else set()
    return {
        *(marker for marker, listed in _LISTED_PATHS.items() if names & listed),
        *(marker for marker, packages in PACKAGES.items() if imported & {*packages.split()}),
    }
