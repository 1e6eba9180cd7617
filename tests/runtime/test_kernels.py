"""Each fast kernel is compared with PyTorch's own operation, in float64 where that is the truth."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.pretrained.unet import DiffusersUNet
from undiffuse.runtime.kernels import KERNELS, fast_kernels, products, winograd
from undiffuse.runtime.kernels.derived import DerivedWeights

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU"
)


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Offer the kernels on any x86 processor, and list the functions whose calls they take."""
    names = []

    def watched(kernel):
        def call(*arguments, **keywords):
            result = kernel(*arguments, **keywords)
            names.extend([kernel.__name__] * (result is not None))
            return result

        return call

    for function, kernel in KERNELS.items():
        monkeypatch.setitem(KERNELS, function, watched(kernel))
    monkeypatch.setattr(products, "is_blas_slow", lambda: True)
    monkeypatch.setattr(winograd, "_FILTERS", DerivedWeights(2**26))
    return names


def error(found, exact):
    return float((found - exact).detach().norm() / exact.detach().norm())


def fast(function, x, *arguments, **keywords):
    with fast_kernels(x):
        return function(x, *arguments, **keywords)


@pytest.fixture
def layer():
    return torch.randn(2, 64, 12, 12), torch.randn(72, 64, 3, 3), torch.randn(72)


@pytest.mark.parametrize(
    "shape",
    [(1, 16, 16), (3, 9, 14), (17, 1, 2), (11, 13, 12), (2, 43, 37), (1, 6, 300)],
    ids=["whole tiles", "partial tiles", "under a tile", "groups", "strips", "wider than a strip"],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_winograd_is_the_convolution(shape, layout, layer, taken, monkeypatch):
    monkeypatch.setattr(winograd, "STRIP_VALUES", 0)
    monkeypatch.setattr(winograd, "FEWEST_STRIP_TILES", 50)
    x = torch.randn(shape[0], 64, *shape[1:]).contiguous(memory_format=layout)
    _, weight, bias = layer
    for own in bias, None:
        exact = conv2d(x.double(), weight.double(), own if own is None else own.double(), padding=1)
        assert error(fast(conv2d, x, weight, own, padding=1), exact) < 1e-5
    assert taken == ["conv2d"] * 2


@pytest.mark.parametrize("budget", [2**26, 4 * 72 * 64 * 9 * 4], ids=["fast", "plain adjoint"])
def test_its_first_and_second_gradients_are_the_convolutions(layer, budget, taken):
    winograd._FILTERS.budget = budget
    x, weight, bias = layer

    def gradients(call):
        start = x.clone().requires_grad_()
        loss = call(conv2d, start, weight / 24, bias, padding=1).sin().sum()
        (first,) = torch.autograd.grad(loss, start, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), start)

    plain = gradients(lambda function, *arguments, **keywords: function(*arguments, **keywords))
    assert max(map(error, gradients(fast), plain)) < 1e-4
    assert taken == ["conv2d"]


def test_forward_derivatives_and_those_of_the_weights_are_pytorchs(layer, taken):
    x, weight, bias = layer
    tangent = torch.randn_like(x)
    exact = conv2d(tangent, weight, padding=1)
    _, found = torch.func.jvp(lambda x: fast(conv2d, x, weight, bias, padding=1), (x,), (tangent,))
    assert error(found, exact) < 1e-6
    with forward_ad.dual_level():
        dual = fast(conv2d, forward_ad.make_dual(x, tangent), weight, bias, padding=1)
        assert error(forward_ad.unpack_dual(dual).tangent, exact) < 1e-6
    fast(conv2d, x, weight, bias.requires_grad_(), padding=1).sum().backward()
    assert bias.grad.equal(torch.full_like(bias, 2 * 12 * 12))
    assert not taken


@pytest.mark.parametrize(
    "options", [{"padding": 0}, {"padding": 1, "stride": 2}, {"padding": 1, "dilation": 2}]
)
def test_other_convolutions_are_left_to_pytorch(layer, options, taken):
    assert fast(conv2d, *layer, **options).equal(conv2d(*layer, **options))
    assert not taken


def test_bfloat16_and_a_count_of_operations_see_the_plain_convolution(layer, taken):
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(conv2d, *layer, padding=1).dtype == torch.bfloat16
    with FlopCounterMode(display=False) as counter:
        fast(conv2d, *layer, padding=1)
    assert (counter.get_total_flops(), taken) == (2 * layer[0].numel() * 72 * 9, [])


@pytest.mark.parametrize(
    "change",
    [lambda w: w[5, 7].add_(3), lambda w: w.data.mul_(2), lambda w: setattr(w, "data", -w)],
    ids=["one filter", "through data", "replaced"],
)
def test_a_changed_weight_is_transformed_again(layer, change, taken):
    fast(conv2d, *layer, padding=1)
    change(layer[1])
    assert error(fast(conv2d, *layer, padding=1), conv2d(*layer, padding=1)) < 1e-5
    assert taken == ["conv2d"] * 2


def test_filters_are_kept_within_the_budget_and_freed_with_their_weights(layer, taken):
    x, size = layer[0], 4 * layer[1].nbytes
    winograd._FILTERS.budget = 2 * size
    weights = [torch.randn_like(layer[1]) for _ in range(3)]
    for number in 0, 1, 2, 0:
        fast(conv2d, x, weights[number], padding=1)
    assert (winograd._FILTERS.size, len(taken)) == (2 * size, 3)
    del weights
    gc.collect()
    assert winograd._FILTERS.size == 0


def test_tables_that_inference_mode_made_serve_a_gradient_later(layer):
    x, weight, bias = layer
    with torch.inference_mode():
        inferred = fast(conv2d, x + 0, weight + 0, bias, padding=1)
    found = fast(conv2d, x.requires_grad_(), weight, bias, padding=1)
    found.sum().backward()
    assert found.equal(inferred) and x.grad.any()


def test_threads_share_the_cache():
    cache, weights = DerivedWeights(2**20), [torch.zeros(1) for _ in range(800)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda weight: cache.get(weight, 0, 0, weight.clone, 1), weights))
    finally:
        sys.setswitchinterval(interval)
    assert cache.size == len(weights)


@pytest.mark.parametrize("way", ["autocast", "batched", "vmap"])
def test_a_backward_pass_may_run_under_autocast_or_vmap(layer, way, taken):
    x, weight, bias = layer
    output, probes = fast(conv2d, x.requires_grad_(), weight, bias, padding=1), torch.randn(2, 72)
    probes = probes[:, None, :, None, None].expand(2, *output.shape)

    def pulled(probe, of=output, **options):
        return torch.autograd.grad(of, x, probe, retain_graph=True, **options)[0]

    exact = pulled(probes, conv2d(x, weight, bias, padding=1), is_grads_batched=True)
    if way == "autocast":
        with torch.autocast("cpu", torch.bfloat16):
            found = torch.stack([pulled(probe) for probe in probes])
    else:
        found = (
            torch.vmap(pulled)(probes) if way == "vmap" else pulled(probes, is_grads_batched=True)
        )
    assert error(found, exact) < 1e-4 and taken == ["conv2d"]


def test_another_default_device_leaves_the_convolution_to_pytorch(layer):
    with torch.device("meta"):
        found = fast(conv2d, *layer, padding=1)
    assert found.equal(conv2d(*layer, padding=1))


def test_a_compiled_part_of_a_network_stays_one_graph(layer):
    graphs, (x, weight, bias) = [], layer

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    def part(x):
        return conv2d(x, weight, bias, padding=1).relu()

    assert error(fast(part, x), conv2d(*layer, padding=1).relu()) < 1e-5 and len(graphs) == 1


@pytest.mark.parametrize(
    "view",
    [lambda b: b[::2], lambda b: b[:1].expand(64), lambda b: b[0], lambda b: b[None, :64]],
    ids=["strided", "expanded", "scalar", "row"],
)
def test_a_linear_layer_takes_any_bias_that_pytorch_does(view):
    x, weight, bias = torch.randn(80, 64), torch.randn(64, 64), view(torch.randn(128))
    assert error(fast(linear, x, weight, bias), linear(x, weight, bias)) < 1e-6


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_weights_are_left_to_pytorch():
    x, weight = torch.randn(80, 64), torch.randn(64, 64)
    assert error(fast(linear, x, weight.to_sparse_csr()), linear(x, weight)) < 1e-6


def test_linear_layers_are_pytorchs_and_keep_their_gradients(taken):
    x, weight, bias = torch.randn(70, 3, 80).transpose(0, 1), torch.randn(80, 96).T, torch.randn(96)
    exact = linear(x.double(), weight.double(), bias.double())
    assert error(fast(linear, x, weight, bias), exact) < 1e-6
    fast(linear, x.requires_grad_(), weight, bias).sum().backward()
    assert error(x.grad, weight.sum(0).expand_as(x)) < 1e-6
    assert taken == ["linear"]


@pytest.mark.parametrize(
    ("options", "is_fast"), [({}, True), ({"scale": 0.7}, True), ({"is_causal": True}, False)]
)
def test_attention_is_pytorchs(options, is_fast, taken, monkeypatch):
    monkeypatch.setattr(products, "MOST_SCORES", 1)
    parts = [torch.randn(2, n, 3, size).transpose(1, 2) for n, size in ((300, 8), (7, 8), (7, 5))]
    exact = scaled_dot_product_attention(*(part.double() for part in parts), **options)
    assert error(fast(scaled_dot_product_attention, *parts, **options), exact) < 1e-6
    assert taken == ["attention"] * is_fast


def test_a_published_unet_uses_them_all_and_gives_diffusers_result(taken):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    config = {"block_out_channels": [64], "layers_per_block": 1, "attention_head_dim": None}
    network, x = DiffusersUNet(config | blocks, 1000), torch.randn(2, 3, 16, 16)
    with torch.no_grad():
        found = network(x, torch.tensor([0.2, 0.9]))
        assert error(found, network.unet(x, torch.tensor([199, 899])).sample) < 1e-5
    assert set(taken) == {"conv2d", "linear", "attention"}
