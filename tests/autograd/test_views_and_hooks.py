import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.autograd import PyLayer
from tests.support.every_mode import assert_in_every_mode

X = np.random.default_rng(0).normal(size=(4, 6))
WRITES = [
    "y[1:] *= 5",
    "y[1][2] = x[0, 0] ** 2",
    "y[:, ::2][1:] += x[1:, :3]",
    "y.T[2] = x[:, 0].exp()",
    "y.reshape([-1])[6:12:2] *= x[0, :3]",
    "y[2:].T[1:3, 0] -= x[3, :2]",
    "row = y[1]; y[:, 0] = x[:, 1] ** 2; y = y + row",
    "top, all = y[:2], y.T; top[0] *= 2; top[1] = x[3].sin(); y = all.T * top.sum()",
    "y = x.detach() * 0; y[0] += x[1]; y[0][1] *= 3; y[2][1:][:2] = x[0, :2]",
    "y = y.sum(); y[None][0] *= 3",
]


@pytest.mark.parametrize("code", WRITES)
def test_gradients_follow_writes_through_views(code, tmp_path, vault):
    def function(x):
        names = {"x": x, "y": x * 2}
        exec(code, {}, names)
        return names["y"]

    assert_in_every_mode(lambda: function, function, [X], tmp_path, vault, open_axes=0)


def test_any_view_of_any_view():
    random = np.random.default_rng(0)
    steps = [
        lambda v: v[1:],
        lambda v: v[..., ::2],
        lambda v: v.moveaxis(0, -1),
        lambda v: v[None],
        lambda v: v[..., :-1],
        lambda v: v.flip(0) if type(v) is ol.Tensor else v[::-1],
    ]
    for _ in range(100):
        x = ol.to_tensor(np.ones((3, 4, 5)), stop_gradient=False)
        y, factors = x * 1, np.ones((3, 4, 5))
        shape = [(3, 4, 5), (60,), (5, 12)][random.integers(3)]
        view, twin = y.reshape(shape), factors.reshape(shape)
        for index in random.integers(len(steps), size=3):
            step = steps[index]
            view, twin = step(view), np.moveaxis(twin, 0, -1) if index == 2 else step(twin)
        scale = random.normal(size=twin.shape)
        view *= ol.asarray(scale)
        twin *= scale
        np.testing.assert_array_equal(y, factors)
        np.testing.assert_allclose(ol.grad(y.sum(), x, retain_graph=True)[0], factors)
        np.testing.assert_allclose(ol.grad(view.sum(), x)[0].sum(), scale.sum(), atol=1e-12)


def test_a_view_that_is_cut_off_is_refused():
    x = ol.to_tensor([1.0, 2], stop_gradient=False)
    y = x * 1
    with ol.no_grad():
        unrecorded = y[:1]
    with pytest.raises(ValueError, match="cut off from its tensor"):
        unrecorded += x[0]
    with pytest.raises(ValueError, match=r"read-only|broadcast"):
        y.broadcast_to([2, 2])[0] = x
    y[0] = x[1]
    with pytest.raises(RuntimeError, match="take the view again"):
        unrecorded.sum()


def test_a_hook_changes_a_gradient_in_every_mode(vault):
    x, seen = ol.to_tensor([1.0, 2], stop_gradient=False), []

    def function(x):
        y = x * 3
        y.register_hook(lambda grad: grad * 2)
        y.register_hook(lambda grad: seen.append(grad.tolist()))
        return (y + x).sum()

    traced = ol.jit.to_static(function)
    for call in function, traced, traced:
        assert ol.grad(call(x), x)[0].tolist() == [7, 7]
    with ol.static.program_guard(program := ol.static.Program()):
        fed = ol.static.data("x", [-1])
        fed.stop_gradient = False
        slopes = ol.static.gradients(function(fed), fed)
    assert ol.static.Executor().run(program, {"x": x}, slopes)[0].tolist() == [7, 7]
    assert seen == [[2, 2]] * 4


def test_a_leafs_hook_lasts_until_it_is_removed():
    x, other = (ol.to_tensor([1.0], stop_gradient=False) for _ in range(2))
    handle = x.register_hook(lambda grad: grad.add_(9))
    for _ in range(2):
        (x + other).backward()
    assert handle.remove() and not handle.remove()
    (x + other).backward()
    assert (x.grad.item(), other.grad.item()) == (21, 3)
    x.register_hook(lambda grad: ol.ones([2]))
    with pytest.raises(ValueError, match=r"gradient of shape \(1,\)"):
        x.sum().backward()
    with pytest.raises(RuntimeError, match="stop_gradient=True"):
        ol.ones([1]).register_hook(print)


def test_a_saved_model_has_no_hooks(tmp_path):
    layer = ol.nn.Linear(1, 1, ol.nn.initializer.Constant(3))
    layer.register_forward_post_hook(lambda layer, args, y: y.register_hook(ol.zeros_like) and y)
    ol.jit.save(layer, tmp_path / "model", [ol.static.InputSpec([1])])
    x = ol.to_tensor([1.0], stop_gradient=False)
    slopes = [ol.grad(item(x), x)[0].item() for item in (layer, ol.jit.load(tmp_path / "model"))]
    assert slopes == [0, 3]


def test_a_hook_that_holds_its_tensor_goes_with_the_tape():
    def step():
        y = ol.to_tensor([1.0], stop_gradient=False) * 2
        y.register_hook(lambda grad: grad * y)
        y.backward()
        return weakref.ref(y)

    assert step()() is None


def test_a_parameters_hook_runs_once_in_each_run_of_a_program():
    main, startup = ol.static.Program(), ol.static.Program()
    with ol.static.program_guard(main, startup):
        weight = ol.static.create_parameter([1], "float32")
        weight.register_hook(lambda grad: grad * 2)
        slopes = ol.static.gradients(weight * 3, weight)
    (executor := ol.static.Executor()).run(startup)
    assert [executor.run(main, {}, slopes)[0].item() for _ in range(3)] == [6, 6, 6]


class Polar(PyLayer):
    @staticmethod
    def forward(ctx, radius, angle, scale):
        ctx.save_for_backward(radius, angle)
        ctx.scale = scale
        return scale * radius * angle.cos(), scale * radius * angle.sin()

    @staticmethod
    def backward(ctx, across, up):
        radius, angle = ctx.saved_tensor()
        along, turning = (
            across * angle.cos() + up * angle.sin(),
            up * angle.cos() - across * angle.sin(),
        )
        return ctx.scale * along, ctx.scale * radius * turning


class Rounded(PyLayer):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, grad: grad * 5)


@pytest.mark.parametrize("kept", [slice(2), slice(1)])
def test_a_pylayer_in_every_mode(kept, tmp_path, vault):
    def twin(radius, angle):
        return (2 * radius * angle.cos(), 2 * radius * angle.sin())[kept]

    def function(radius, angle):
        return Polar.apply(radius, angle, scale=2)[kept]

    assert_in_every_mode(lambda: function, twin, [X, X[::-1].copy()], tmp_path, vault)


@pytest.mark.parametrize("wrap", [lambda function: function, ol.jit.to_static])
def test_a_pylayers_own_formula_is_used(wrap):
    x = ol.to_tensor([0.25, 1.75], stop_gradient=False)
    y = wrap(lambda x: Rounded.apply(x * 1) * 2)(x)
    assert (y.tolist(), ol.grad(y.sum(), x)[0].tolist()) == ([0, 4], [10, 10])
    assert Rounded.apply(x.detach()).stop_gradient


@pytest.mark.parametrize("wrap", [lambda function: function, ol.jit.to_static])
def test_a_pylayers_result_may_be_written_to(wrap):
    class Reversed(PyLayer):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: -grad)

    def function(x):
        y = Reversed.apply(x)
        y *= 3
        y[1:] *= 2
        return y

    x = ol.to_tensor([1.0, 1], stop_gradient=False)
    assert ol.grad(wrap(function)(x).sum(), x)[0].tolist() == [-3, -6]
    assert x.tolist() == [1, 1]


def test_a_pylayer_to_the_second_order():
    radius, angle = (ol.to_tensor(0.5, stop_gradient=False) for _ in range(2))
    (slope,) = ol.grad(Polar.apply(radius, angle, 1)[1], angle, create_graph=True)
    np.testing.assert_allclose(ol.grad(slope, angle)[0], -0.5 * np.sin(0.5), 1e-6)


def test_a_pylayer_that_would_be_wrong_raises():
    class Short(Polar):
        backward = staticmethod(lambda ctx, across, up: across)

    x = ol.to_tensor([1.0], stop_gradient=False)
    with pytest.raises(ValueError, match="must return 2 gradients"):
        Short.apply(x, x, 1)[0].backward()
    y, _ = Polar.apply(x, angle := ol.ones([1]), 1)
    angle += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


def test_backward_from_several_tensors():
    x = ol.to_tensor([1.0], stop_gradient=False)
    y = x * 2
    ol.autograd.backward([y, y * 3], [None, ol.to_tensor([10.0])])
    assert x.grad.item() == 62
