"""Each of torch's operations that has a kernel gives torch's values, at any size, layout and dtype."""

import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from axiomrl.compiler import products, steps
from axiomrl.compiler.program import Program
from axiomrl.compiler.recording import NotRecordableError

SPECIAL = [0.0, -0.0, 1e-42, 1e-30, -1e-8, 1, -1, 20.5, 88.5, 89, -100, 3e38, math.inf, -math.inf, math.nan]


def replayed(function, *inputs, in_torch=()):
    """Records it on other values than it is replayed on, so that nothing can be left over from that."""
    own = [torch.empty_strided(one.shape, one.stride(), dtype=one.dtype).zero_() for one in inputs]
    program = Program(lambda: function(*own))
    assert [str(each) for each in program.in_torch] == list(in_torch)
    for target, source in zip(own, inputs, strict=True):
        target.copy_(source)
    program.replay()
    return program.result


def check(function, *inputs, atol=1e-5, rtol=1e-5, in_torch=()):
    found = replayed(function, *inputs, in_torch=in_torch)
    assert_close(found, function(*inputs), atol=atol, rtol=rtol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_right_to_a_few_roundings_and_at_their_edges(dtype):
    sizes = torch.logspace(-12, 1.9, 3000)
    values = torch.cat([sizes, -sizes, torch.tensor(SPECIAL)]).to(dtype)
    names = ["exp", "expm1", "tanh", "sigmoid", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "relu", "abs"]
    functions = [*(getattr(torch, name) for name in names), functional.elu, functional.softplus]
    check(
        lambda x: [each(x) for each in functions],
        values,
        atol=1e-36,
        rtol=6e-7 if dtype.itemsize == 4 else 1e-9,
    )


def test_choices_and_comparisons_treat_nan_and_infinity_as_torch_does():
    def choices(x, y):
        return [
            *(x == y, x != y, x < y, x <= 1, x > y, x >= y, x.isnan(), x.isfinite(), x.bool(), x - x),
            *(x.maximum(y), x.minimum(y), x.clamp(-1, 1), x.clamp(max=y), x.nan_to_num(0, posinf=0)),
            *(x.where(y > 0, 0), x.masked_fill(y > 0, -1e9), x.logical_and(y), x.logical_not(), x.sign()),
            *(
                x.amax(0),
                x.amin(0),
                x.max(),
                x[:-1].amax(0),
                x.argmax(0),
                x[:-1].argmax(0),
                (x * 0).argmax(0),
            ),
        ]

    x, y = torch.meshgrid([torch.tensor(SPECIAL)] * 2, indexing="ij")
    check(choices, x.contiguous(), y.contiguous(), atol=0, rtol=0)


def test_dtypes_mix_as_in_torch():
    def mixed(x, count, byte, flag):
        return [
            *(
                x * flag,
                0.99 * flag,
                flag + flag,
                flag * flag,
                ~flag,
                flag ^ (x > 0),
                ~count,
                -count,
                count.abs(),
            ),
            *(
                count / 4,
                count * 3 - 1,
                2 - count,
                count > 0.5,
                count.clamp(min=1),
                count.float(),
                (x * 9).long(),
            ),
            *(
                byte + byte,
                byte > 127,
                byte.float(),
                byte.to(torch.int8),
                byte.to(torch.int8).long(),
                byte > -1,
            ),
            *(flag.sum(), count.sum(), flag.any(), flag.all(), x.double() * 1e200, x * x.double().sum()),
            *(x.clone().copy_(count), x.clone().add_(x.double(), alpha=2), torch.cat([x, count]), byte > 300),
            *(
                torch.full_like(count, 7),
                x.new_ones(3),
                torch.tensor([1.0, 2]).add_(x[0]),
                torch.arange(19) * x,
            ),
        ]

    count = torch.arange(19) ** 7 - 10**7
    check(mixed, torch.randn(19), count, torch.arange(19, dtype=torch.uint8) * 14, torch.rand(19) < 0.5)


@st.composite
def tensors(draw, shape):
    """With any order in memory, and perhaps with gaps."""
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2]))
    stored = torch.randn([step * shape[axis] for axis in order])
    return stored.permute([order.index(axis) for axis in range(len(shape))])[
        (slice(None, None, step),) * len(shape)
    ]


SIZES = st.sampled_from([1, 2, 3, 7, 16, 21, 32, 70])


@settings(max_examples=15)
@given(st.data(), st.tuples(SIZES, SIZES, SIZES), st.sets(st.integers(-3, -1), min_size=1))
def test_loops_cover_every_element_of_any_layout(data, shape, axes):
    def loops(x, y):
        axes_, one = sorted(axes), min(axes)
        return x * y + y[:, :1], x.sum(axes_), y.amax(axes_), x.mean(one, keepdim=True), x.argmax(one)

    check(loops, data.draw(tensors(shape)), data.draw(tensors(shape)), atol=1e-3)


@settings(max_examples=25)
@given(
    st.data(),
    st.tuples(st.integers(1, 2), SIZES, SIZES | st.just(515), SIZES),
    st.sampled_from([(4, 12), (8, 12), (16, 16)]),
)
def test_products_are_right_in_any_layout_and_for_any_cpus_registers(data, sizes, registers):
    count, rows, depth, columns = sizes
    shapes = (count, rows, depth), (count, depth, columns), (count, rows, columns)

    def multiplied(left, right, addend):
        return (
            left @ right,
            addend[:, :1].baddbmm(left, right),
            addend.clone().baddbmm_(left, right, beta=3, alpha=-2),
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "registers", lambda: registers)
        check(multiplied, *(data.draw(tensors(shape)) for shape in shapes), atol=1e-3)


def test_reading_and_writing_by_index():
    def indexed(x, index):
        written, rows = x.clone(), index[:, 0]
        written[rows[:1] - 9] = x[0] * 2
        return [
            *(
                x.gather(1, index),
                x.t().gather(0, index.t()),
                x.index_select(0, rows),
                x.index_select(1, rows),
            ),
            *(x[rows], x[index - 9], x.scatter(1, index, 1.0), x.scatter_add(1, index, x), written),
            x.index_put((rows,), x, accumulate=True),
        ]

    check(indexed, torch.randn(9, 21), torch.randint(9, (9, 5)))


@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_outside_the_array_is_an_error_and_writes_nothing_outside(index):
    memory, indices = torch.zeros(9), torch.zeros(1, dtype=torch.int64)
    program = Program(lambda: memory[3:6].scatter_(0, indices, 1.0))
    indices.fill_(index)
    with pytest.raises(IndexError):
        program.replay()
    assert not memory[:3].any() and not memory[6:].any()
    indices.fill_(1)
    program.replay()
    assert memory[4] == 1


def test_batch_norm_and_a_layer_norm_with_no_gain_give_torchs_values_statistics_and_gradients():
    def normed(*inputs):
        x, weight, bias = leaves = [one.detach().requires_grad_() for one in inputs]
        mean, variance = torch.zeros(11), torch.ones(11)
        y = functional.batch_norm(x.repeat(2, 1), mean, variance, weight, bias, training=True)
        loss = functional.layer_norm(y, (11,))[:, :4].tanh().sum()
        return y.detach(), mean, variance, *torch.autograd.grad(loss, leaves)

    check(normed, 3 + torch.randn(19, 11), torch.randn(11), torch.randn(11), atol=1e-4, rtol=1e-4)


def test_gradients_are_torchs():
    def gradients(*inputs):
        x, weight, bias = leaves = [one.detach().requires_grad_() for one in inputs]
        y = functional.layer_norm(functional.elu(x), (11,), weight, bias)
        terms = [
            *(
                y.log_softmax(1)[:, 2],
                y.softmax(0)[1:4],
                functional.softplus(y).roll(-2, 0),
                y.tanh().amin(0),
            ),
            *(
                y.sigmoid().sqrt(),
                y.relu() ** 3,
                y.clamp(-1, 1).abs(),
                y.minimum(x),
                x.lerp(y, 0.7),
                y @ bias,
            ),
            *(functional.pad(y, (1, 2)), torch.stack([x, y], 1).addcdiv(x[:, None], y[:, None].exp())),
        ]
        loss = sum((term * torch.arange(term.shape[-1])).mean() for term in terms)
        return loss.detach(), torch.autograd.grad(loss, leaves)

    check(gradients, torch.randn(6, 11), torch.randn(11), torch.randn(11), atol=1e-4, rtol=1e-4)


def test_what_has_no_kernel_runs_in_torch_between_the_kernels():
    def partly(x):
        values, order = (x + 1).sort(0)
        return (values * order).cumsum_(0).half().float() + 1

    names = ["aten.sort.default", "aten.cumsum_.default", *["aten._to_copy.default"] * 2]
    check(partly, torch.randn(5, 3), in_torch=names)


@pytest.mark.parametrize("reads", [float, lambda x: x.nonzero(), lambda x: x[x > 0], lambda x: x.equal(x)])
def test_code_that_goes_by_a_tensors_values_is_refused(reads):
    with pytest.raises(NotRecordableError):
        Program(lambda: reads(torch.ones(1)))


def test_threads_share_the_work_and_change_no_bit(monkeypatch):
    monkeypatch.setattr(steps, "THREAD_ELEMENTS", 10)
    monkeypatch.setattr(steps, "THREAD_MULTIPLICATIONS", 10)
    inputs = torch.randn(2, 37, 300), torch.randn(2, 300, 21)
    results, before = [], torch.get_num_threads()
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        results.append(replayed(lambda x, y: [(x @ y).tanh().sum(2), x[0] @ y[0]], *inputs))
    assert_close(results[0], results[1], atol=0, rtol=0)


def test_scratch_memory_is_used_again():
    x = torch.zeros(1000)
    program = Program(lambda: sum([1] * 50, x))
    assert len(program._scratch) < 3 * x.nbytes


@pytest.mark.thorough
def test_it_needs_no_compiler_on_the_machine_and_does_not_load_torchs():
    code = (
        "import sys, torch; from axiomrl.compiler.program import Program; x = torch.ones(3);"
        "program = Program(x.exp); x.zero_(); program.replay(); assert program.result.tolist() == [1, 1, 1];"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={"PATH": ""})


def test_an_embedding_and_its_gradient_are_torchs():
    def embedded(table, ids):
        table = table.detach().requires_grad_()
        vectors = functional.embedding(ids, table)
        return vectors.detach(), torch.autograd.grad(vectors.square().sum(), table)[0]

    check(embedded, torch.randn(7, 5), torch.randint(7, (6, 3)))
