"""The rules around gradients: leaves, accumulation, writes, modes and special points."""

import asyncio
import pickle
import threading
import weakref

import numpy as np
import pytest

import oarlock as ol
from tests.support import assert_values, leaf, run_python

pytestmark = pytest.mark.usefixtures("backend")


def slope(function, data):
    return ol.grad(function(x := leaf(data)), x)[0]


def test_leaves_accumulate_until_cleared():
    x, constant = leaf([1.0, 2]), ol.ones([2])
    assert x.grad is None and (constant * 2).stop_gradient and (x > 0).stop_gradient
    for expected in ([2, 4], [4, 8]):
        y = x * x * constant
        y.backward()
        assert_values(x.grad, expected, "float32")
    assert y.grad is None and constant.grad is None and x.grad.stop_gradient
    x.clear_grad()
    assert_values(x.grad, [0, 0])
    x.backward(ol.to_tensor([5.0, 6]))
    assert_values(x.grad, [5, 6])


def test_gradients_share_no_memory():
    x, y = leaf([1.0]), leaf([2.0])
    (x + y).sum().backward()
    x.grad[0] = 9
    assert y.grad[0] == 1


def test_promotion_and_broadcasting_are_undone():
    x, y = leaf(2.0), leaf([[1, 2, 3]], "float64")
    (x * y * ol.ones([2, 1], "int8")).backward()
    assert_values(x.grad, 12, "float32")
    assert_values(y.grad, [[4, 4, 4]], "float64")
    assert_values(slope(lambda x: ol.asarray(x, "float64") * 3, 1.0), 3)
    assert ol.to_tensor(x).stop_gradient


def test_a_second_pass_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (y + x).backward()
    assert x.grad == 12


def test_a_pass_frees_what_was_saved():
    array = np.ones(3, np.float32)
    alive = weakref.ref(array)
    y = leaf([1.0, 2, 3]) * ol.asarray(array)
    del array
    assert alive() is not None
    y.backward()
    assert alive() is None


def test_grad_function():
    x, unused = leaf(2.0), leaf(1.0)
    middle = x * x
    assert [item.item() for item in ol.grad(middle * x, [middle, x], ol.to_tensor(10.0))] == [
        20,
        120,
    ]
    result = x**4
    for expected in (32, 48, 48):
        (result,) = ol.grad(result, x, create_graph=True)
        assert result == expected
    with pytest.raises(ValueError, match="do not depend on input 1"):
        ol.grad(x * x, [x, unused])
    assert ol.grad(x * x, [x, unused], allow_unused=True)[1] is None and x.grad is None


def test_detach_shares_memory_and_blocks_gradients():
    x = leaf([1.0, 2])
    alias = x.detach()
    assert alias.stop_gradient and not x.stop_gradient
    alias[0] = 3
    alias.add_(1)
    assert_values(x, [4, 3])
    (x * alias).backward()
    assert_values(x.grad, [4, 3])
    x.set_value(np.zeros(2, np.float32))
    assert_values(alias, [0, 0])
    with pytest.raises(ValueError, match="must be float32 of shape"):
        x.set_value(np.zeros(2))


def test_a_leaf_is_written_only_on_purpose():
    x = leaf([[1.0, 2]])
    with pytest.raises(ValueError, match="leaf that needs gradients"):
        x[0] = 5
    with pytest.raises(ValueError, match="no_grad"):
        x += 1
    with pytest.raises(ValueError, match="or a view of one"):
        x[0][1] = 5
    assert_values(x, [[1, 2]])
    with ol.no_grad():
        x -= x * 0.5
    assert_values(x, [[0.5, 1]])
    assert not x.stop_gradient


@pytest.mark.parametrize("overwrite", ["x.detach()[0] = 0", "y += 1", "x.set_value(x * 2)"])
def test_overwriting_a_saved_value_raises(overwrite):
    x, other = leaf([1.0, 2]), leaf(1.0)
    y = ol.exp(x * x)
    exec(overwrite, {"x": x, "y": y})
    with pytest.raises(RuntimeError, match="was overwritten"):
        (y + other).backward()
    assert other.grad is None


def test_overwriting_what_no_gradient_needs_is_fine():
    x = leaf([1.0, 2])
    y = x + 1
    total = y.sum()
    y[0] = 7
    total.backward()
    assert_values(x.grad, [1, 1])


def test_views_never_give_a_wrong_gradient():
    x, buffer = leaf(2.0), ol.zeros([2, 2])
    row, alias = buffer[0], buffer.detach()
    with pytest.raises(ValueError, match="through a view"):
        alias[0][0] = x
    buffer[0, 0] = x * x
    assert ol.grad(row.sum(), x, retain_graph=True)[0] == 4
    assert alias.sum() == 4 and alias.sum().stop_gradient
    assert ol.grad(buffer[0].sum(), x)[0] == 4


def test_no_grad_is_per_thread():
    x, found = leaf(3.0), []
    with ol.no_grad():
        assert (x * x).stop_gradient
        thread = threading.Thread(target=lambda: found.extend(ol.grad(x * x, x)))
        thread.start()
        thread.join()
    assert found[0] == 6
    assert ol.no_grad()(lambda: x[...] * x)().stop_gradient and not (x * x).stop_gradient


def test_special_points():
    assert_values(slope(lambda x: ol.maximum(x, 1), [0.0, 1, 2]), [0, 0.5, 1])
    assert_values(slope(ol.max, [2.0, 1, 2]), [0.5, 0, 0.5])
    assert_values(slope(lambda x: x.prod(1), [[2.0, 0, 3], [0, 0, 3]]), [[0, 6, 0], [0, 0, 0]])
    assert_values(slope(lambda x: x**0 + x**2, [0.0]), [0])
    assert_values(slope(lambda y: 0**y, [2.0]), [0])
    assert_values(slope(ol.std, [1.0, 1]), [0, 0])
    assert_values(slope(lambda y: -7 % y, 2.0), 4)


def test_a_complex_gradient_points_uphill():
    z, x = leaf([3 + 4j]), leaf([2.0])
    (abs(z) * 5 + (x * 3j).imag()).backward()
    assert z.grad.tolist() == pytest.approx([3 + 4j]) and x.grad.tolist() == [3]


def test_a_plugins_formula_is_not_trusted_with_complex_numbers():
    run_python("""
        from oarlock.plugin import registry

        @registry.backend("mine").op(
            dtypes=["complex64"], kernel=lambda x: x.conj(), reference=lambda x: x.conj(),
            gradient=lambda grad: grad,
        )
        def mirror(x: ol.Tensor) -> ol.Tensor:
            pass

        try:
            mirror(ol.to_tensor(1j, stop_gradient=False)).backward()
        except NotImplementedError as error:
            assert "mine.mirror has no gradient for complex numbers" in str(error)
        else:
            raise AssertionError
    """)


def test_a_missing_gradient_raises_and_names_the_op():
    run_python("""
        from oarlock._declare import catalog, dtype_rules, samples

        @catalog.op(dtype_rules.FLOAT, "elementwise", samples.unary())
        def undeclared(x: ol.Tensor) -> ol.Tensor:
            pass

        ol.plugin.registry.backend("mine").kernel("undeclared")(lambda x: x + 1)
        ol.set_backend("mine")

        try:
            undeclared(ol.to_tensor(1.0, stop_gradient=False)).backward()
        except NotImplementedError as error:
            assert "undeclared has no gradient" in str(error)
        else:
            raise AssertionError
    """)


def test_pickle_keeps_the_flag():
    assert not pickle.loads(pickle.dumps(leaf(1.0))).stop_gradient


def test_long_chains_need_no_recursion():
    code = """
        import threading

        def chain(x):
            for _ in range(50_000):
                x = (x * x)[...]
            return x

        def work():
            x = ol.to_tensor(1.0, stop_gradient=False)
            chain(x)  # Freed without a backward pass.
            y = x
            for _ in range(100_000):
                y = y + x
            y.backward()
            print(x.grad.item())

        threading.stack_size(512 << 10)
        threading.Thread(target=work).start()
    """
    assert run_python(code) == "100001.0"


def test_a_leaf_that_is_frozen_for_a_while_stays_the_same_leaf():
    w = leaf([1.0])
    early, meanwhile, late = w * 2, w * 30, w * 400
    early.backward()
    w.stop_gradient = True
    meanwhile.backward()
    assert w.grad.tolist() == [2]
    w.stop_gradient = False
    late.backward()
    assert w.grad.tolist() == [402]
    w.stop_gradient = True
    w.clear_grad()
    assert w.grad.tolist() == [0]
    ol.assign(ol.ones([2]), w)
    w.stop_gradient = False
    (w * 5).backward()
    assert w.grad.tolist() == [5, 5]
    w.stop_gradient = True
    gradient = weakref.ref(w.grad)
    del w, early, meanwhile, late
    assert gradient() is None


def test_no_grad_decorates_generators_and_coroutines():
    w = leaf(1.0)

    @ol.no_grad()
    def products():
        try:
            yield w * (yield w * 2)
        except KeyError:
            return w * 4

    @ol.no_grad()
    async def product():
        await asyncio.sleep(0)
        return w * 5

    items = products()
    results = [next(items), items.send(3)]
    assert not (w * 1).stop_gradient
    with pytest.raises(StopIteration) as end:
        items.throw(KeyError())
    results += [end.value.value, asyncio.run(product())]
    assert [(item.item(), item.stop_gradient) for item in results] == [
        (n, True) for n in (2, 3, 4, 5)
    ]
