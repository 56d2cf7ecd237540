"""Tensor's methods that are ops, for editors and type checkers. tests/refresh.py writes it."""

# isort: skip_file
from typing import overload

from oarlock._declare.parameters import Ints, Operand
from oarlock._native import Tensor
from oarlock._ops.creation import sampling
from oarlock._ops.elementwise import arithmetic
from oarlock._ops.elementwise import closeness
from oarlock._ops.elementwise import complex_numbers
from oarlock._ops.elementwise import conversion
from oarlock._ops.elementwise import logic
from oarlock._ops.elementwise import maths
from oarlock._ops.elementwise import scaling
from oarlock._ops.indexing import gathering
from oarlock._ops.indexing import ranking
from oarlock._ops.indexing import scattering
from oarlock._ops.indexing import searching
from oarlock._ops.indexing import selecting
from oarlock._ops.indexing import sets
from oarlock._ops.linalg import matmul
from oarlock._ops.linalg import named_products
from oarlock._ops.linalg import norms
from oarlock._ops.linalg import products
from oarlock._ops.reductions import scans
from oarlock._ops.reductions import statistics
from oarlock._ops.reductions import summaries
from oarlock._ops.shape import arrangement
from oarlock._ops.shape import queries
from oarlock._ops.shape import reshaping
from oarlock._ops.shape import splitting
from oarlock._ops.shape import views
from oarlock._tensor import conversions
from oarlock._tensor import in_place

class Methods:
    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial
    abs = arithmetic.abs
    add = arithmetic.add
    ceil = arithmetic.ceil
    clip = arithmetic.clip
    copysign = arithmetic.copysign
    divide = arithmetic.divide
    floor = arithmetic.floor
    floor_divide = arithmetic.floor_divide
    floor_mod = arithmetic.remainder
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    mod = arithmetic.remainder
    multiply = arithmetic.multiply
    negative = arithmetic.negative
    nextafter = arithmetic.nextafter
    positive = arithmetic.positive
    pow = arithmetic.pow
    reciprocal = arithmetic.reciprocal
    remainder = arithmetic.remainder
    round = arithmetic.round
    sign = arithmetic.sign
    square = arithmetic.square
    subtract = arithmetic.subtract
    trunc = arithmetic.trunc
    isclose = closeness.isclose
    conj = complex_numbers.conj
    imag = complex_numbers.imag
    real = complex_numbers.real
    astype = conversion.astype
    cast = conversion.astype
    clone = conversion.clone
    bitwise_and = logic.bitwise_and
    bitwise_invert = logic.bitwise_invert
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_not = logic.bitwise_invert
    bitwise_or = logic.bitwise_or
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_xor = logic.bitwise_xor
    equal = logic.equal
    greater = logic.greater
    greater_equal = logic.greater_equal
    greater_than = logic.greater
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    less = logic.less
    less_equal = logic.less_equal
    less_than = logic.less
    logical_and = logic.logical_and
    logical_not = logic.logical_not
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    not_equal = logic.not_equal
    signbit = logic.signbit
    acos = maths.acos
    acosh = maths.acosh
    asin = maths.asin
    asinh = maths.asinh
    atan = maths.atan
    atan2 = maths.atan2
    atanh = maths.atanh
    cos = maths.cos
    cosh = maths.cosh
    erf = maths.erf
    exp = maths.exp
    expm1 = maths.expm1
    hypot = maths.hypot
    log = maths.log
    log10 = maths.log10
    log1p = maths.log1p
    log2 = maths.log2
    logaddexp = maths.logaddexp
    rsqrt = maths.rsqrt
    sigmoid = maths.sigmoid
    sin = maths.sin
    sinh = maths.sinh
    sqrt = maths.sqrt
    tan = maths.tan
    tanh = maths.tanh
    scale = scaling.scale
    argsort = gathering.argsort
    index_add = gathering.index_add
    index_copy = gathering.index_copy
    sort = gathering.sort
    take = gathering.take
    take_along_axis = gathering.take_along_axis
    topk = ranking.topk
    unique = ranking.unique
    index_fill = scattering.index_fill
    index_put = scattering.index_put
    masked_fill = scattering.masked_fill
    masked_scatter = scattering.masked_scatter
    put_along_axis = scattering.put_along_axis
    scatter = scattering.scatter
    scatter_nd = scattering.scatter_nd
    scatter_nd_add = scattering.scatter_nd_add
    count_nonzero = searching.count_nonzero
    nonzero = searching.nonzero
    searchsorted = searching.searchsorted
    gather = selecting.gather
    gather_nd = selecting.gather_nd
    index_sample = selecting.index_sample
    index_select = selecting.index_select
    masked_select = selecting.masked_select
    repeat_interleave = selecting.repeat_interleave
    isin = sets.isin
    unique_all = sets.unique_all
    unique_counts = sets.unique_counts
    unique_inverse = sets.unique_inverse
    unique_values = sets.unique_values
    matmul = matmul.matmul
    addmm = named_products.addmm
    bmm = named_products.bmm
    dot = named_products.dot
    mm = named_products.mm
    mv = named_products.mv
    dist = norms.dist
    inverse = norms.inverse
    norm = norms.norm
    tensordot = products.tensordot
    vecdot = products.vecdot
    cumprod = scans.cumprod
    cumsum = scans.cumsum
    cumulative_prod = scans.cumulative_prod
    cumulative_sum = scans.cumulative_sum
    all = statistics.all
    any = statistics.any
    argmax = statistics.argmax
    argmin = statistics.argmin
    max = statistics.max
    mean = statistics.mean
    min = statistics.min
    prod = statistics.prod
    std = statistics.std
    sum = statistics.sum
    var = statistics.var
    add_n = summaries.add_n
    allclose = summaries.allclose
    equal_all = summaries.equal_all
    logsumexp = summaries.logsumexp
    diff = arrangement.diff
    repeat = arrangement.repeat
    roll = arrangement.roll
    tile = arrangement.tile
    tril = arrangement.tril
    triu = arrangement.triu
    unstack = arrangement.unstack
    is_complex = queries.is_complex
    is_floating_point = queries.is_floating_point
    is_integer = queries.is_integer
    numel = queries.numel
    rank = queries.rank
    expand = reshaping.expand
    expand_as = reshaping.expand_as
    permute = reshaping.permute
    slice = reshaping.slice
    strided_slice = reshaping.strided_slice
    t = reshaping.t
    unflatten = reshaping.unflatten
    chunk = splitting.chunk
    split = splitting.split
    unbind = splitting.unbind
    broadcast_to = views.broadcast_to
    expand_dims = views.expand_dims
    flatten = views.flatten
    flip = views.flip
    matrix_transpose = views.matrix_transpose
    moveaxis = views.moveaxis
    permute_dims = views.permute_dims
    squeeze = views.squeeze
    transpose = views.transpose
    unsqueeze = views.expand_dims
    contiguous = conversions.contiguous
    cpu = conversions.cpu
    cuda = conversions.cuda
    float = conversions.float
    long = conversions.long
    new_full = conversions.new_full
    new_ones = conversions.new_ones
    new_zeros = conversions.new_zeros
    type_as = conversions.type_as
    clip_ = in_place.clip_
    fill_ = in_place.fill_
    masked_fill_ = in_place.masked_fill_
    scatter_ = in_place.scatter_
    unsqueeze_ = in_place.unsqueeze_
    zero_ = in_place.zero_

    def reshape(self, shape: Ints, *more: int, copy: bool | None = None) -> Tensor: ...
    @overload
    def where(self, x: Operand, y: Operand, /) -> Tensor: ...
    @overload
    def where(self, /) -> tuple[Tensor, ...]: ...
