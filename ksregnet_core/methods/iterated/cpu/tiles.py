"""The innermost step of a convolution, in LLVM's own terms, since Numba has neither vectors nor bfloat16.

A word is the bfloat16 values of two neighbouring channels. A tile is `PIXELS` pixels of `LANES` output channels.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

PIXELS, LANES = 8, 16
FLOATS, WORDS, HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))
DOT = "llvm.x86.avx512bf16.dpbf16ps.512"  # in each lane: a sum, plus the dot product of two words


def _write_tile(
    _: Any, words: Any, corners: Any, steps: Any, weights: Any, bias: Any, slope: Any, out: Any, outputs: Any
) -> tuple[Any, Any]:
    """For each pixel p, write `LANES` values from out[p × outputs] on. Nothing is checked against any bound.

    They are the leaky ReLU of bias + Σ words[corners[p] + steps[s] + half] · weights[2 s + half], over s and half < 2.
    """
    return numba.void(words, corners, steps, weights, bias, slope, out, outputs), _build


write_tile: Any = intrinsic(_write_tile)


def _build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    words, corners, steps, weights, bias, slope, out, outputs = (
        context.make_array(kind)(context, builder, value) if isinstance(kind, numba.types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    dot = cgutils.get_or_insert_function(builder.module, ir.FunctionType(FLOATS, [FLOATS, WORDS, WORDS]), DOT)

    def at(pointer: Any, index: Any, kind: Any = None) -> Any:
        found = builder.gep(pointer, [cgutils.intp_t(index) if isinstance(index, int) else index])
        return found if kind is None else builder.bitcast(found, kind.as_pointer())

    def in_every_lane(value: Any, kind: Any) -> Any:
        first = builder.insert_element(kind(None), value, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, WORDS(None))

    # The halves are summed apart, since it takes sixteen sums to keep the processor busy.
    starts = [at(words.data, builder.load(at(corners.data, pixel))) for pixel in range(PIXELS)]
    firsts = builder.load(at(bias.data, 0, FLOATS), align=4), FLOATS(None)
    sums = [[cgutils.alloca_once_value(builder, first) for _ in starts] for first in firsts]
    with cgutils.for_range(builder, steps.nitems) as step:
        offset = builder.load(at(steps.data, step.index))
        both = at(weights.data, builder.mul(step.index, cgutils.intp_t(2 * LANES)))
        for half in range(2):
            weight = builder.load(at(both, half * LANES, WORDS), align=4)
            for start, total in zip(starts, sums[half], strict=True):
                word = in_every_lane(builder.load(at(at(start, offset), half)), WORDS)
                builder.store(builder.call(dot, [builder.load(total), weight, word]), total)

    for pixel, halves in enumerate(zip(*sums, strict=True)):  # as `channels.activated`
        value = builder.fadd(*map(builder.load, halves))
        leaked = builder.fmul(value, in_every_lane(slope, FLOATS))
        bits = builder.bitcast(builder.select(builder.fcmp_ordered(">", leaked, value), leaked, value), WORDS)
        stored = builder.trunc(builder.lshr(builder.add(bits, WORDS(0x8000)), WORDS(16)), HALVES)
        builder.store(stored, at(out.data, builder.mul(outputs, cgutils.intp_t(pixel)), HALVES), align=2)
