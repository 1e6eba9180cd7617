"""Winograd's convolution F(4 x 4, 3 x 3) (Lavin and Gray 2015, arXiv:1509.09308, section 4.3).

A 4 x 4 tile of the output comes from a 6 x 6 tile d of the input, and a 3 x 3 filter g, as

    A^T [(G g G^T) . (B^T d B)] A,

with 36 multiplications in place of 144. The sum over input channels makes the elementwise product
36 matrix products, which run as one grouped 1 x 1 convolution.

With channels last, both transforms are sparse sums of rows of channels, which is what
`embedding_bag` computes in one pass. Its tables also do the tiling and the zero padding, so an
image is never copied for those. In float32 the result is within about 1e-5 of the exact one.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from undiffuse.runtime.kernels.derived import DerivedWeights

TILE, POINTS = 4, 36
B_T = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
G = [  # Times 24.
    [6, 0, 0],
    [-4, -4, -4],
    [-4, 4, -4],
    [1, 2, 4],
    [1, -2, 4],
    [0, 0, 24],
]
A_T = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]
BIAS_POINT = 7  # The point (1, 1), which A^T adds once to every output.

# These were set from timings of one layer at a time.
FEWEST_CHANNELS = 64  # With fewer, the transforms cost more than they save.
STRIP_VALUES, FEWEST_STRIP_TILES = 2**21, 256  # A strip's transform should stay in the cache.
# Transformed filters are four times as large. Keeping them pays for a call of FEWEST_TILES or more
# that has a tile for every BYTES_FOR_TILE of them, and no longer matters from PLENTY_OF_TILES.
FEWEST_TILES, BYTES_FOR_TILE, PLENTY_OF_TILES = 16, 2**20, 4096
FEWEST_TILES_UNKEPT = 256  # With fewer, transforming the filters at each call costs too much.

_FILTERS = DerivedWeights(budget=2**30)
_POINTWISE = [0, 0], [1, 1], [1, 1], POINTS  # The padding, stride, dilation and groups.


class _SparseMatrix(NamedTuple):
    """A sparse matrix in compressed rows, as `embedding_bag` takes it."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    @staticmethod
    def of(columns: Tensor, values: Tensor, entries: int) -> "_SparseMatrix":
        """Keep the non-zero `values`, whose rows have `entries` each before that."""
        values, columns = values.reshape(-1, entries), columns.reshape(-1, entries)
        kept = values != 0
        offsets = pad(kept.sum(1), (1, 0)).cumsum(0)
        return _SparseMatrix(columns[kept].int(), offsets.int(), values[kept])

    def times(self, rows: Tensor) -> Tensor:
        """Return this matrix times `rows`: (N, C)."""
        return embedding_bag(
            self.columns,
            rows,
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


def _matrix(rows: Sequence[Sequence[int]]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float32)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _input_transform(
    images: int, height: int, width: int, top: int, rows: int, tiles: int
) -> _SparseMatrix:
    """Build the map from pixels to B^T d B, for the tiles that give `rows` rows from `top` on.

    Its columns run over (image, y, x), and its rows over (image, tile, point). Rows of zeros
    make up the count of `tiles`.
    """
    y = torch.arange(top - 1, top + rows - 1, TILE)[:, None] + torch.arange(6)
    x = torch.arange(-1, width - 1, TILE)[:, None] + torch.arange(6)
    along_y, along_x = (
        _matrix(B_T) * ((at >= 0) & (at < side))[:, None] for at, side in ((y, height), (x, width))
    )
    values = torch.einsum("iau,jbv->ijabuv", along_y, along_x).expand(images, *[-1] * 6)
    pixels = (y[:, None, :, None] * width + x[:, None])[:, :, None, None]
    columns = torch.arange(images).view(-1, *[1] * 6) * height * width + pixels
    matrix = _SparseMatrix.of(columns.expand_as(values), values, POINTS)
    empty = matrix.offsets[-1].expand(tiles * POINTS + 1 - len(matrix.offsets))
    return matrix._replace(offsets=torch.cat([matrix.offsets, empty]))


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _output_transform(images: int, rows: int, width: int) -> _SparseMatrix:
    """Build the map from the products m, by (image, tile, point), to A^T m A, by (image, y, x)."""
    y, x = torch.arange(rows), torch.arange(width)
    down, across = _count_tiles(rows, 1), _count_tiles(1, width)
    values = torch.einsum("ya,xb->yxab", _matrix(A_T)[y % TILE], _matrix(A_T)[x % TILE])
    tiles = (torch.arange(images)[:, None, None] * down + y[:, None] // TILE) * across + x // TILE
    columns = tiles[..., None] * POINTS + torch.arange(POINTS)
    return _SparseMatrix.of(columns, values.expand(images, -1, -1, -1, -1), POINTS)


def _transform_filters(weight: Tensor, tiles: int) -> Tensor:
    """Return G g G^T for every filter, packed as oneDNN wants them for that count of tiles.

    With another count it may pack them again at each call, which takes longer than the call.
    """
    outputs, inputs = weight.shape[:2]
    points = torch.kron(_matrix(G), _matrix(G)) / 24**2 @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    like = [1, POINTS * inputs, tiles, 1]
    points = points.view(POINTS * outputs, inputs, 1, 1)
    return torch.ops.mkldnn._reorder_convolution_weight(points, *_POINTWISE, like)


def _count_tiles(height: int, width: int) -> int:
    return -(-height // TILE) * -(-width // TILE)


def _even_size(count: int, most: int) -> int:
    """Choose a size of about `most` for equal parts of `count`, so that the last is fullest."""
    sizes = range(max(1, min(count, most)), min(count, most) // 2, -1)
    return min(sizes, key=lambda size: -count % size)


def _strip_size(x: Tensor, outputs: int) -> tuple[int, int]:
    """Return how many images, and how many of their rows, are convolved at a time."""
    count, inputs, height, width = x.shape
    tiles = max(FEWEST_STRIP_TILES, STRIP_VALUES // (POINTS * max(inputs, outputs)))
    if images := tiles // _count_tiles(height, width):
        return _even_size(count, images), height
    return 1, TILE * _even_size(_count_tiles(height, 1), tiles // _count_tiles(1, width))


def _is_worth_keeping(x: Tensor, weight: Tensor) -> bool:
    tiles = len(x) * _count_tiles(*x.shape[2:])
    return max(FEWEST_TILES, 4 * weight.nbytes / BYTES_FOR_TILE) <= tiles < PLENTY_OF_TILES


def _filters(x: Tensor, weight: Tensor, adjoint: bool, tiles: int) -> Tensor:
    """Return the transformed filters of a convolution, or of its adjoint."""

    def transform() -> Tensor:
        filters = weight.detach()
        return _transform_filters(filters.flip(2, 3).transpose(0, 1) if adjoint else filters, tiles)

    if not _is_worth_keeping(x, weight):
        return transform()
    packing = tiles, torch.get_num_threads()
    return _FILTERS.get(weight, adjoint, packing, transform, 4 * weight.nbytes)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, adjoint: bool) -> Tensor:
    """Convolve x, (B, C, H, W), a strip at a time. The result has its channels last."""
    (count, inputs, height, width), outputs = x.shape, weight.shape[1 if adjoint else 0]
    images, rows = _strip_size(x, outputs)
    tiles = images * _count_tiles(rows, width)
    filters, biases = _filters(x, weight, adjoint, tiles), x.new_zeros(POINTS, outputs)
    if bias is not None:
        biases[BIAS_POINT] = bias
    result = torch.empty(
        count, outputs, height, width, dtype=x.dtype, memory_format=torch.channels_last
    )
    pixels, found = x.detach().movedim(1, -1).contiguous(), result.movedim(1, -1)
    for first, top in product(range(0, count, images), range(0, height, rows)):
        target = found[first : first + images, top : top + rows]
        strip = pixels[first : first + images, max(0, top - 1) : top + rows + 1]
        to_points = _input_transform(*strip.shape[:3], min(top, 1), target.shape[1], tiles)
        points = to_points.times(strip.view(-1, inputs)).view(1, tiles, 1, -1).movedim(-1, 1)
        sums = torch.ops.mkldnn._convolution_pointwise(
            points, filters, biases.flatten(), *_POINTWISE, "none", [], ""
        )
        sums = sums.movedim(1, -1).reshape(-1, outputs)
        target.copy_(_output_transform(*target.shape[:3]).times(sums).view_as(target))
    return result


class _Convolution(torch.autograd.Function):
    """A convolution with fixed filters, whose gradient is the convolution with their adjoint."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, adjoint: bool) -> Any:
        context.save_for_backward(weight)
        context.adjoint = adjoint
        return _convolve(x, weight, bias, adjoint)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (gradient,), (weight,), adjoint = gradients, context.saved_tensors, not context.adjoint
        with torch.autocast("cpu", enabled=False):  # It would round the filters that are kept.
            if not _is_vectorised(gradient) and _gains(gradient, weight, adjoint):
                return _Convolution.apply(gradient, weight, None, adjoint), None, None, None
            plain = torch.conv_transpose2d if adjoint else torch.conv2d
            return plain(gradient, weight.detach(), padding=1), None, None, None


def _is_vectorised(gradient: Tensor) -> bool:
    """Return whether a backward pass runs under vmap, as for a Jacobian."""
    batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
    return batched or torch._C._are_functorch_transforms_active()


def _gains(x: Tensor, weight: Tensor, adjoint: bool) -> bool:
    """Return whether a call is large enough to pay for its transformed filters."""
    if _is_worth_keeping(x, weight) and _FILTERS.can_keep(weight, adjoint, 4 * weight.nbytes):
        return True
    return len(x) * _count_tiles(*x.shape[2:]) >= FEWEST_TILES_UNKEPT


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    """Compute `torch.nn.functional.conv2d`, or return None if PyTorch would be as fast.

    This takes wide 3 x 3 convolutions that keep the size, unless their weights are being trained.
    """
    if any(each not in (1, (1, 1), [1, 1]) for each in (stride, padding, dilation, groups)):
        return None
    if input.ndim != 4 or weight.shape[1:] != (input.shape[1], 3, 3):
        return None
    is_trained = weight.requires_grad or (bias is not None and bias.requires_grad)
    if min(weight.shape[:2]) < FEWEST_CHANNELS or (is_trained and torch.is_grad_enabled()):
        return None
    return _Convolution.apply(input, weight, bias, False) if _gains(input, weight, False) else None
