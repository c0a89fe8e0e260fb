"""The Winograd F(4×4, 3×3) transforms and their adjoints, as Numba kernels.

A 4×4 output tile is `Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A` for a 3×3 kernel g and a 6×6 input tile d
(Lavin and Gray, 2016). Each function processes one tile and 64 channels at a time in a scratch
buffer that stays in the L1 cache. Images are NHWC; spectra are [36, tiles, channels].

`rows` holds (image, top pixel) for each row of tiles, and `columns` the left pixel of each column.
"""

from typing import Any

import numpy as np

from tfssd.cpu.jit import ZERO, compile_kernel, inline_kernel, uint64
from tfssd.utils.types import Array

BT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
AT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32
)
G = np.float32(1 / 24) * np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32
)
B, A, GT = BT.T.copy(), AT.T.copy(), G.T.copy()

LANES = 64
TILE_LENGTH = 36 * LANES  # the scratch buffer is two 6×6 tiles


@inline_kernel
def _get_cell_offset(i: int, j: int) -> Any:
    return uint64((i * 6 + j) * LANES)


@inline_kernel
def _copy_lanes(target: Array, target_start: int, source: Array, start: int, count: int) -> None:
    for lane in range(uint64(count)):
        target[uint64(target_start) + lane] = source[uint64(start) + lane]


@inline_kernel
def _clear_cell(tile: Array, cell: int) -> None:
    for lane in range(uint64(LANES)):
        tile[cell + lane] = ZERO


@inline_kernel
def _transform_tile(matrix: Array, height: int, width: int, tile: Array) -> None:
    """tile ← matrix · tile · matrixᵀ. The matrix is constant, so its zeros compile away."""
    for lane in range(uint64(width * LANES)):
        for i in range(height):
            total = ZERO
            for k in range(width):
                if matrix[i, k] != 0:
                    total += matrix[i, k] * tile[_get_cell_offset(k, 0) + lane]
            tile[uint64(TILE_LENGTH) + _get_cell_offset(i, 0) + lane] = total
    for i in range(height):
        for lane in range(uint64(LANES)):
            for j in range(height):
                total = ZERO
                for k in range(width):
                    if matrix[j, k] != 0:
                        total += (
                            matrix[j, k] * tile[uint64(TILE_LENGTH) + _get_cell_offset(i, k) + lane]
                        )
                tile[_get_cell_offset(i, j) + lane] = total


@inline_kernel
def _load_tile(
    tile: Array, tile_size: int, flat: Array, start: int, stride: int, count: int
) -> None:
    for i in range(tile_size):
        for j in range(tile_size):
            _copy_lanes(
                tile, _get_cell_offset(i, j), flat, start + (i * tile_size + j) * stride, count
            )


@inline_kernel
def _store_tile(
    tile: Array, tile_size: int, flat: Array, start: int, stride: int, count: int
) -> None:
    for i in range(tile_size):
        for j in range(tile_size):
            _copy_lanes(
                flat, start + (i * tile_size + j) * stride, tile, _get_cell_offset(i, j), count
            )


@compile_kernel
def transform_kernel(start_index: int, stop_index: int, kernel: Array, spectrum: Array) -> None:
    """G g Gᵀ for the 64-wide groups in the index range, of a flat [3, 3, in·out] kernel."""
    tile, size = np.zeros(2 * TILE_LENGTH, np.float32), kernel.size // 9
    for start in range(start_index * LANES, stop_index * LANES, LANES):
        count = min(LANES, size - start)
        _load_tile(tile, 3, kernel, start, size, count)
        _transform_tile(G, 6, 3, tile)
        _store_tile(tile, 6, spectrum, start, size, count)


@compile_kernel
def transform_kernel_adjoint(
    start_index: int, stop_index: int, spectrum: Array, kernel: Array
) -> None:
    """The adjoint of `transform_kernel`."""
    tile, size = np.zeros(2 * TILE_LENGTH, np.float32), kernel.size // 9
    for start in range(start_index * LANES, stop_index * LANES, LANES):
        count = min(LANES, size - start)
        _load_tile(tile, 6, spectrum, start, size, count)
        _transform_tile(GT, 3, 6, tile)
        _store_tile(tile, 3, kernel, start, size, count)


@compile_kernel
def transform_input(
    start_index: int,
    stop_index: int,
    rows: Array,
    columns: Array,
    dilation: int,
    images: Array,
    spectrum: Array,
) -> None:
    """Bᵀ d B, with zeros beyond the image."""
    _, height, width, channels = images.shape
    tile, pixels, flat = np.zeros(2 * TILE_LENGTH, np.float32), images.ravel(), spectrum.ravel()
    for row in range(start_index, stop_index):
        for column in range(len(columns)):
            for channel in range(0, channels, LANES):
                count = min(LANES, channels - channel)
                for i in range(6):
                    for j in range(6):
                        y, x = (
                            rows[row, 1] + (i - 1) * dilation,
                            columns[column] + (j - 1) * dilation,
                        )
                        if 0 <= y < height and 0 <= x < width:
                            offset = ((rows[row, 0] * height + y) * width + x) * channels + channel
                            _copy_lanes(tile, _get_cell_offset(i, j), pixels, offset, count)
                        else:
                            _clear_cell(tile, _get_cell_offset(i, j))
                _transform_tile(BT, 6, 6, tile)
                start = (row * len(columns) + column) * channels + channel
                _store_tile(tile, 6, flat, start, flat.size // 36, count)


@compile_kernel
def add_input_adjoint(
    start_index: int,
    stop_index: int,
    parity: int,
    rows: Array,
    columns: Array,
    dilation: int,
    spectrum: Array,
    images: Array,
) -> None:
    """The adjoint of `transform_input`, on rows of one `parity`, because adjacent rows overlap."""
    _, height, width, channels = images.shape
    tile, pixels, flat = np.zeros(2 * TILE_LENGTH, np.float32), images.ravel(), spectrum.ravel()
    for row in range(start_index + (start_index + parity) % 2, stop_index, 2):
        for column in range(len(columns)):
            for channel in range(0, channels, LANES):
                count = min(LANES, channels - channel)
                start = (row * len(columns) + column) * channels + channel
                _load_tile(tile, 6, flat, start, flat.size // 36, count)
                _transform_tile(B, 6, 6, tile)
                for i in range(6):
                    for j in range(6):
                        y, x = (
                            rows[row, 1] + (i - 1) * dilation,
                            columns[column] + (j - 1) * dilation,
                        )
                        if 0 <= y < height and 0 <= x < width:
                            offset = ((rows[row, 0] * height + y) * width + x) * channels + channel
                            for lane in range(uint64(count)):
                                pixels[uint64(offset) + lane] += tile[_get_cell_offset(i, j) + lane]


@compile_kernel
def transform_output(
    start_index: int,
    stop_index: int,
    rows: Array,
    columns: Array,
    dilation: int,
    spectrum: Array,
    bias: Array,
    lower_bound: float,
    size: tuple[int, int],
    outputs: Array,
    pool_indices: Array,
) -> None:
    """max(Aᵀ m A + bias, lower_bound), then a 2×2 max pool unless `pool_indices` is empty."""
    _, height, width, channels = outputs.shape
    tile, pixels, flat = np.zeros(2 * TILE_LENGTH, np.float32), outputs.ravel(), spectrum.ravel()
    pool_shift = 1 if pool_indices.size else 0
    for row in range(start_index, stop_index):
        for column in range(len(columns)):
            for channel in range(0, channels, LANES):
                count = min(LANES, channels - channel)
                start = (row * len(columns) + column) * channels + channel
                _load_tile(tile, 6, flat, start, flat.size // 36, count)
                _transform_tile(AT, 4, 6, tile)
                for i in range(4):
                    for j in range(4):
                        y, x = rows[row, 1] + i * dilation, columns[column] + j * dilation
                        if y >= size[0] or x >= size[1]:
                            continue
                        pixel = (rows[row, 0] * height + (y >> pool_shift)) * width + (
                            x >> pool_shift
                        )
                        offset, cell = uint64(pixel * channels + channel), _get_cell_offset(i, j)
                        pool_index = np.uint8(pool_shift * (i % 2 * 2 + j % 2))
                        if pool_index == 0:
                            for lane in range(uint64(count)):
                                value = tile[cell + lane] + bias[uint64(channel) + lane]
                                pixels[offset + lane] = (
                                    lower_bound if value < lower_bound else value
                                )
                            continue
                        for lane in range(uint64(count)):
                            value = tile[cell + lane] + bias[uint64(channel) + lane]
                            maximum, argmax = pixels[offset + lane], pool_indices[offset + lane]
                            pixels[offset + lane] = value if value > maximum else maximum
                            pool_indices[offset + lane] = pool_index if value > maximum else argmax


@compile_kernel
def transform_output_adjoint(
    start_index: int,
    stop_index: int,
    rows: Array,
    columns: Array,
    dilation: int,
    d_outputs: Array,
    lower_bound: float,
    size: tuple[int, int],
    outputs: Array,
    pool_indices: Array,
    spectrum: Array,
) -> None:
    """The adjoint of `transform_output`: the pool and ReLU gradients, then A · Aᵀ."""
    _, height, width, channels = outputs.shape
    tile, pixels, flat = np.zeros(2 * TILE_LENGTH, np.float32), outputs.ravel(), spectrum.ravel()
    d_pixels = d_outputs.ravel()
    pool_shift = 1 if pool_indices.size else 0
    for row in range(start_index, stop_index):
        for column in range(len(columns)):
            for channel in range(0, channels, LANES):
                count = min(LANES, channels - channel)
                for i in range(4):
                    for j in range(4):
                        y, x = rows[row, 1] + i * dilation, columns[column] + j * dilation
                        if y >= size[0] or x >= size[1]:
                            _clear_cell(tile, _get_cell_offset(i, j))
                            continue
                        pixel = (rows[row, 0] * height + (y >> pool_shift)) * width + (
                            x >> pool_shift
                        )
                        offset, cell = uint64(pixel * channels + channel), _get_cell_offset(i, j)
                        for lane in range(uint64(count)):
                            d_pixel = d_pixels[offset + lane]
                            tile[cell + lane] = (
                                d_pixel if pixels[offset + lane] > lower_bound else ZERO
                            )
                        pool_index = np.uint8(i % 2 * 2 + j % 2)
                        for lane in range(uint64(count * pool_shift)):
                            d_pixel = tile[cell + lane]
                            tile[cell + lane] = (
                                d_pixel if pool_indices[offset + lane] == pool_index else ZERO
                            )
                _transform_tile(A, 6, 4, tile)
                start = (row * len(columns) + column) * channels + channel
                _store_tile(tile, 6, flat, start, flat.size // 36, count)
