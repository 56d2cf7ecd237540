"""What a device gets from kernels for the primitive ops alone."""

import itertools
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import oarlock as ol
from oarlock import introspect, plugin
from oarlock._declare.catalog import decomposition_on_devices
from oarlock._kit.aspects import check_gradient, check_result
from oarlock._ops.primitives import PRIMITIVES
from oarlock.testing import Case, check_backend
from oarlock_cli import main
from oarlock_vault.kernels import add_kernels, launch
from oarlock_vault.memory import Vault
from tests.support import KERNEL_OPS, ROOT, new_backend

SHAPES = [(), (7,), (3, 4), (5, 0), (2, 3, 5)]
SETTINGS = [("strided", False), *(("contiguous", item) for item in (True, "lowest", "zero"))]
FOR_DEVICES = [
    info
    for info in KERNEL_OPS
    if any(decomposition_on_devices(info, item) is not info.decomposition for item in info.dtypes)
]
# What the guide promises, beside the primitives and the ops with a decomposition for any place.
MODEL_OPS = [info for info in KERNEL_OPS if info.decomposition or info.name in PRIMITIVES]
MODEL_OPS += FOR_DEVICES
MODEL_OPS = [info for info in MODEL_OPS if not info._is_costly]  # These need a factorisation.
# These need `argsort` or a scan, which the guide leaves out.
MODEL_OPS = [info for info in MODEL_OPS if info.name not in ("index_copy", "repeat_positions")]
# These take or give bytes or half precision, for which the vault has no kernels.
ON_STORED_FORMS = """dequantize_groups dynamic_quantize fused_integer_linear fused_linears
fused_grouped_attention integer_linear quantized_linear""".split()


@pytest.fixture(scope="module")
def exact_device():
    """A device with the reference's kernels for the primitives, in every dtype."""
    backend = plugin.registry.backend("exact_device", place="exact_device", role="default")
    backend.provide_place(Vault)

    def delegate(info):
        def kernel(*operands, **attributes):
            arguments = {
                key: item.to("cpu") for key, item in zip(info.operands, operands, strict=True)
            }
            if "device" in info._gradient.kinds:
                attributes["device"] = "cpu"
            with ol.use_backend("numpy_ref"):
                return info.function(**arguments, **attributes).to(backend.name)

        return kernel

    backend.kernel("clone", strided=True)(launch(lambda x: x))
    for name in PRIMITIVES.keys() - {"clone"}:
        info = introspect.find_op(name)
        dtypes = [item for item in info.dtypes if decomposition_on_devices(info, item) is None]
        backend.kernel(name, dtypes=dtypes, strided=True)(delegate(info))
    return backend.name


@pytest.mark.parametrize("info", FOR_DEVICES, ids=lambda info: info.name)
def test_decompositions_for_devices_match_the_reference(info, exact_device):
    dtypes = [item for item in info.dtypes if decomposition_on_devices(info, item)]
    checked = 0
    for dtype, shape, settings in itertools.product(dtypes, SHAPES, SETTINGS):
        for trial in Case(exact_device, info.name, dtype.name, shape, *settings)._trials():
            with ol.use_backend(None, fallback="error"):
                checked += check_result(trial)
    assert checked > 0


@pytest.mark.parametrize("info", dict.fromkeys(MODEL_OPS), ids=lambda info: info.name)
def test_the_primitives_are_enough_forward_and_backward(info, vault, exact_device):
    dtype = "float32" if ol.float32 in info.dtypes else info.dtypes[0].name
    needs_float64 = info.name == "within_tolerance"  # As the guide says of `isclose`.
    backend = exact_device if info.name in ON_STORED_FORMS or needs_float64 else "vault"
    trials = list(Case(backend, info.name, dtype, (3, 4))._trials())
    if info.name == "astype":
        trials = [item for item in trials if item.sample.args[1] in PRIMITIVES["astype"]]
    assert trials
    for trial in trials:
        with ol.use_backend(None, fallback="error"):
            check_result(trial)
            check_gradient(trial)


def test_they_allow_for_a_tanh_that_stops_short_of_one(new_device):
    backend, most = new_device(), 1 - 2.0**-23
    add_kernels(backend, skipped=["tanh"])
    backend.kernel("tanh", dtypes="float32")(launch(lambda x: np.tanh(x).clip(-most, most)))
    report = check_backend(backend.name, ops=["tanh", "gelu", "gelu_grad"], quick=True, jobs=0)
    report.assert_passed()
    assert len(report.decompositions) == 2


def test_the_host_does_not_use_them():
    backend, x = new_backend(), ol.ones([2])
    backend.kernel("add")(lambda x, y: x + y)
    backend.kernel("multiply")(lambda x, y: x * y)
    with ol.use_backend(backend.name):
        assert ol.explain("subtract", x, x).backend == "cpu_cpp"


def test_an_author_sees_which_are_missing(vault, new_device):
    backend = new_device()
    backend.kernel("exp")(launch(np.exp))
    backend.kernel("add", dtypes="float32")(launch(np.add))
    missing = introspect.find_backend(backend.name).missing_primitives
    assert set(missing) == PRIMITIVES.keys() - {"exp"} and missing["add"] == [ol.int64]

    def output(*arguments):
        return CliRunner().invoke(main, arguments).output

    assert re.search(
        r"(?s)missing primitive.*\nadd +int64\n", output("ops", "--backend", backend.name)
    )
    assert "It has every primitive op" in output("ops", "--backend", "vault")
    listed = {item["name"]: item for item in json.loads(output("backends", "--json"))}
    assert listed[backend.name]["missing_primitives"]["add"] == ["int64"]


def test_the_example_and_the_guide_have_exactly_the_primitives(vault):
    kernels = introspect.find_backend("vault").kernels
    assert {op: tuple(dtypes) for op, dtypes in kernels.items()} == PRIMITIVES
    table = (ROOT / "docs/devices.md").read_text().partition("| Primitive ops |")[2]
    table, duties = table.partition("\n## Limits")[0].split("| Kernel | Duties |")
    signatures = re.findall(r"`(\w+)\((.*?)\)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", duties)))
    for info in map(introspect.find_op, PRIMITIVES):
        keywords = ["*", *info.attributes] if info.attributes else []
        assert (info.name, ", ".join([*info.operands, *keywords])) in signatures
    documented = {
        op: tuple(map(introspect.find_dtype, dtypes.split(", ")))
        for dtypes, ops in re.findall(r"^\| (.*) \| (`.*) \|$", table, re.MULTILINE)
        for op in ops.replace("`", "").split()
    }
    assert documented == PRIMITIVES
