"""Matrix products with a constant right operand.

BLAS packs that operand into panels on every call, which for a few rows costs more than the
product. Here it is packed once. The inner loop is emitted as LLVM vector operations, because
Numba would not keep the accumulators in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from tfssd.cpu.jit import compile_kernel
from tfssd.cpu.memory import allocate_aligned
from tfssd.utils.types import Array

BLOCK_ROWS = 5
PANEL_WIDTH = 32 if "+avx512f" in codegen.get_host_cpu_features() else 16  # two registers wide


def pack_panels(matrices: Array) -> Array:
    """[N, depth, width] → [N, panels, depth, PANEL_WIDTH]. The final two panels may overlap."""
    count, depth, width = matrices.shape
    starts = np.arange(0, width, PANEL_WIDTH).clip(max=width - PANEL_WIDTH)
    panels = allocate_aligned((count, len(starts), depth, PANEL_WIDTH))
    for index, start in enumerate(starts):
        panels[:, index] = matrices[..., start : start + PANEL_WIDTH]
    return panels


@intrinsic
def _multiply_block(
    _: Any, left: Any, panel: Any, out: Any, prefetch_address: Any, sizes: Any
) -> Any:
    """Multiply up to BLOCK_ROWS rows by one panel. All arguments but `sizes` are addresses."""

    def emit_ir(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        float32, int64, int32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
        vector = ir.VectorType(float32, PANEL_WIDTH)
        left, panel, out, prefetch_address = (
            builder.inttoptr(a, float32.as_pointer()) for a in arguments[:4]
        )
        last_row, depth, width = cgutils.unpack_tuple(builder, arguments[4])
        prefetch_type = ir.FunctionType(ir.VoidType(), [float32.as_pointer(), int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")

        def get_pointer(base: Any, index: Any, stride: Any, element_type: Any = float32) -> Any:
            pointer = builder.gep(base, [builder.mul(index, stride)])
            return builder.bitcast(pointer, element_type.as_pointer())

        rows = [
            builder.select(builder.icmp_signed("<", row, last_row), row, last_row)
            for row in map(int64, range(BLOCK_ROWS))
        ]
        accumulators = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            builder.call(
                prefetch,
                [
                    get_pointer(prefetch_address, loop.index, int64(PANEL_WIDTH // 4)),
                    *map(int32, (0, 2, 1)),
                ],
            )
            weights = builder.load(
                get_pointer(panel, loop.index, int64(PANEL_WIDTH), vector), align=4
            )
            for row, accumulator in zip(rows, accumulators, strict=True):
                value = builder.load(builder.gep(get_pointer(left, row, depth), [loop.index]))
                value = builder.insert_element(vector(None), value, int32(0))
                value = builder.shuffle_vector(
                    value, value, ir.VectorType(int32, PANEL_WIDTH)(None)
                )
                product = builder.fmul(value, weights, flags=["contract"])
                builder.store(
                    builder.fadd(builder.load(accumulator), product, flags=["contract"]),
                    accumulator,
                )
        for row, accumulator in zip(rows, accumulators, strict=True):
            builder.store(builder.load(accumulator), get_pointer(out, row, width, vector), align=4)

    return types.void(left, panel, out, prefetch_address, sizes), emit_ir


@compile_kernel
def multiply_packed(
    start_index: int, stop_index: int, left: Array, panels: Array, out: Array
) -> None:
    """Set out[n] = left[n] @ the matrix in panels[n], for n in range(start_index, stop_index)."""
    (_, height, depth), width = left.shape, out.shape[2]
    for n in range(start_index, stop_index):
        for index in range(panels.shape[1]):
            panel, column = (
                panels[n, index].ctypes.data,
                min(index * PANEL_WIDTH, width - PANEL_WIDTH),
            )
            for row in range(0, height, BLOCK_ROWS):
                # Each of blocks 0 to 3 prefetches a quarter of the next panel.
                prefetch_address = np.int64(panel) + depth * PANEL_WIDTH * (
                    4 + min(row // BLOCK_ROWS, 3)
                )
                target, sizes = out[n, row, column:].ctypes.data, (height - row - 1, depth, width)
                _multiply_block(left[n, row].ctypes.data, panel, target, prefetch_address, sizes)  # type: ignore[call-arg]
