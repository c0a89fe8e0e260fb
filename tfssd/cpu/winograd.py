"""A 3×3 "same" convolution with fused bias, ReLU and max pool, and its gradients."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tfssd.cpu import winograd_transforms as transforms
from tfssd.cpu.convolution import Convolution, get_lower_bound
from tfssd.cpu.memory import allocate_aligned
from tfssd.cpu.packed_matmul import PANEL_WIDTH, multiply_packed, pack_panels
from tfssd.cpu.threads import acquire_thread_pool, parallel_for, serial_for
from tfssd.utils.environment import CPU_COUNT
from tfssd.utils.types import Array

BLOCK_BYTES = 10 << 20  # a block's two spectra should stay in the L3 cache
MIN_BLOCK_TILES = 400  # fewer tiles do not amortize reading the kernel
SMALL_KERNEL_BYTES = 3 << 20  # up to this size, each core processes its own blocks
PER_CORE_BLOCK_TILES = 80  # the size of those blocks
TILE_SUM_INDEX = 7  # at this position of A · Aᵀ every pixel has weight 1

_workspaces: dict[str, Array] = {}  # guarded by acquire_thread_pool()


def _get_workspace(name: str, *shape: int) -> Array:
    size = math.prod(shape)
    if name not in _workspaces or _workspaces[name].size < size:
        _workspaces[name] = allocate_aligned((size,))
    return _workspaces[name][:size].reshape(shape)


def _multiply_spectra(
    start_index: int,
    stop_index: int,
    left: Array,
    right: Array,
    out: Array,
    accumulate: bool = False,
) -> None:
    if accumulate:
        for position in range(start_index, stop_index):
            out[position] += left[position] @ right[position]
    else:
        np.matmul(
            left[start_index:stop_index],
            right[start_index:stop_index],
            out=out[start_index:stop_index],
        )


def _count_lane_groups(kernel: Array) -> int:
    return math.ceil(kernel.size / 9 / transforms.LANES)


@dataclass(frozen=True, kw_only=True)
class WinogradConvolution(Convolution):
    dilation: int = 1
    pool: bool = False  # 2×2, stride 2, rounding up; needs dilation 1

    def prepare_kernel(self, kernel: Array) -> Array:
        """[3, 3, in, out] → its spectrum, [36, in, out]."""
        spectrum = allocate_aligned((36, *kernel.shape[2:]))
        parallel_for(
            transforms.transform_kernel,
            _count_lane_groups(kernel),
            kernel.ravel(),
            spectrum.ravel(),
        )
        return spectrum

    def prepare_frozen_kernel(self, kernel: Array) -> Array:
        spectrum = self.prepare_kernel(kernel)
        return pack_panels(spectrum) if kernel.shape[-1] >= PANEL_WIDTH else spectrum

    def get_output_length(self, length: int) -> int:
        return (length + 1) // 2 if self.pool else length

    def forward(self, images: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
        batch, height, width, _ = images.shape
        outputs = allocate_aligned(
            (batch, *map(self.get_output_length, (height, width)), len(bias))
        )
        pool_indices = allocate_aligned((outputs.size if self.pool else 0,), np.uint8)
        pool_indices.fill(0)
        multiply = multiply_packed if kernel.ndim == 4 else _multiply_spectra
        output_arguments = (
            bias,
            get_lower_bound(self.relu),
            (height, width),
            outputs,
            pool_indices,
        )
        rows = self._list_tile_rows(images)

        def process_rows(
            start_index: int,
            stop_index: int,
            run_loop: Callable[..., object],
            max_tiles: int | None,
        ) -> None:
            blocks = self._iterate_blocks(
                rows[start_index:stop_index],
                images,
                len(bias),
                max_tiles,
                core=round(start_index * CPU_COUNT / len(rows)),
            )
            for tiles, input_spectrum, output_spectrum in blocks:
                run_loop(transforms.transform_input, len(tiles[0]), *tiles, images, input_spectrum)
                run_loop(multiply, 36, input_spectrum, kernel, output_spectrum)
                run_loop(
                    transforms.transform_output,
                    len(tiles[0]),
                    *tiles,
                    output_spectrum,
                    *output_arguments,
                )

        with acquire_thread_pool():
            if kernel.nbytes <= SMALL_KERNEL_BYTES and len(rows) >= 8 * CPU_COUNT:
                parallel_for(process_rows, len(rows), serial_for, PER_CORE_BLOCK_TILES)
            else:
                process_rows(0, len(rows), parallel_for, None)
        return outputs, pool_indices

    def backward(
        self,
        d_outputs: Array,
        images: Array,
        kernel: Array,
        outputs: Array,
        pool_indices: Array,
        *,
        input_gradient: bool,
    ) -> tuple[Array, Array, Array]:
        d_images = allocate_aligned(images.shape if input_gradient else (0,))
        d_kernel = allocate_aligned((3, 3, *kernel.shape[1:]))
        d_bias = np.zeros(kernel.shape[2], np.float32)
        output_arguments = (get_lower_bound(self.relu), images.shape[1:3], outputs, pool_indices)
        with acquire_thread_pool():
            parallel_for(
                lambda start_index, stop_index: d_images[start_index:stop_index].fill(0),
                len(images),
            )
            d_spectrum = _get_workspace("kernel", *kernel.shape)
            blocks = self._iterate_blocks(self._list_tile_rows(images), images, len(d_bias))
            for index, (tiles, input_spectrum, output_spectrum) in enumerate(blocks):
                rows = len(tiles[0])
                parallel_for(transforms.transform_input, rows, *tiles, images, input_spectrum)
                parallel_for(
                    transforms.transform_output_adjoint,
                    rows,
                    *tiles,
                    d_outputs,
                    *output_arguments,
                    output_spectrum,
                )
                d_bias += output_spectrum[TILE_SUM_INDEX].sum(axis=0)
                parallel_for(
                    _multiply_spectra,
                    36,
                    input_spectrum.swapaxes(1, 2),
                    output_spectrum,
                    d_spectrum,
                    index > 0,
                )
                if input_gradient:
                    parallel_for(
                        _multiply_spectra,
                        36,
                        output_spectrum,
                        kernel.swapaxes(1, 2),
                        input_spectrum,
                    )
                    for parity in (0, 1):
                        parallel_for(
                            transforms.add_input_adjoint,
                            rows,
                            parity,
                            *tiles,
                            input_spectrum,
                            d_images,
                        )
            flattened = d_spectrum.ravel(), d_kernel.ravel()
            parallel_for(
                transforms.transform_kernel_adjoint, _count_lane_groups(d_kernel), *flattened
            )
        return d_images, d_kernel, d_bias

    def _list_tile_origins(self, length: int) -> list[int]:
        # A dilated convolution is a plain one on each of `dilation` interleaved grids.
        step = self.dilation
        return [start for phase in range(step) for start in range(phase, length, 4 * step)]

    def _list_tile_rows(self, images: Array) -> Array:
        tops = self._list_tile_origins(images.shape[1])
        return np.array([(image, top) for image in range(len(images)) for top in tops])

    def _iterate_blocks(
        self,
        rows: Array,
        images: Array,
        output_channels: int,
        max_tiles: int | None = None,
        core: int = 0,
    ) -> Iterator[tuple[tuple[Array, Array, int], Array, Array]]:
        """Yield blocks of tile rows, with buffers for their input and output spectra."""
        columns, input_channels = (
            np.array(self._list_tile_origins(images.shape[2])),
            images.shape[3],
        )
        max_tiles = max_tiles or max(
            MIN_BLOCK_TILES, BLOCK_BYTES // (36 * 4 * (input_channels + output_channels))
        )
        for block in np.array_split(
            rows, min(len(rows), math.ceil(len(rows) * len(columns) / max_tiles))
        ):
            count = len(block) * len(columns)
            yield (
                (block, columns, self.dilation),
                _get_workspace(f"inputs {core}", 36, count, input_channels),
                _get_workspace(f"outputs {core}", 36, count, output_channels),
            )
