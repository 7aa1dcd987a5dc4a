"""Random draws inside compiled code.

A stream is the state of NumPy's PCG64 generator as four unsigned words. `uniform` continues the
same sequence as `Generator.random`, so a compiled loop draws just what an environment would.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from .jit import JIT_DISABLED, jit_inline
from .validation import check_count

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def seeds(seed: int, count: int) -> list[int]:
    """Independent seeds derived from one."""
    sequence = np.random.SeedSequence(check_count("seed", seed, high=2**128))
    return sequence.generate_state(count, np.uint64).tolist()


def stream(seed: int | None) -> np.ndarray:
    """The stream of `np.random.default_rng(seed)`, which `env.reset(seed=seed)` also uses."""
    state: Any = np.random.PCG64(seed).state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def _advance_128_bits(_typing: Any, high: Any, low: Any, add_high: Any, add_low: Any) -> Any:
    """state * multiplier + increment, as two words. Numba has no 128-bit integers; LLVM has."""

    def generate(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        state, increment = (
            builder.or_(builder.shl(builder.zext(upper, wide), wide(64)), builder.zext(lower, wide))
            for upper, lower in (words[:2], words[2:])
        )
        state = builder.add(builder.mul(state, wide(_MULTIPLIER)), increment)
        halves = [builder.trunc(half, word) for half in (builder.lshr(state, wide(64)), state)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(high, low, add_high, add_low), generate


def _advance_in_python(
    high: np.uint64, low: np.uint64, add_high: np.uint64, add_low: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """The same with Python's own integers, for when nothing is compiled."""
    state = int(high) << 64 | int(low)
    increment = int(add_high) << 64 | int(add_low)
    state = (state * _MULTIPLIER + increment) % 2**128
    return np.uint64(state >> 64), np.uint64(state % 2**64)


_advance: Any = _advance_in_python if JIT_DISABLED else intrinsic(_advance_128_bits)


@jit_inline
def uniform(words: np.ndarray) -> Any:
    """The stream's next number in [0, 1)."""
    high, low = _advance(words[0], words[1], words[2], words[3])
    words[0], words[1] = high, low
    mixed, turn = high ^ low, high >> np.uint64(58)
    bits = (mixed >> turn) | (mixed << ((np.uint64(64) - turn) & np.uint64(63)))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@jit_inline
def pick(cumulative: np.ndarray, u: float) -> int:
    """The first index whose cumulative probability exceeds `u`."""
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) >> 1
        if cumulative[middle] > u:
            high = middle
        else:
            low = middle + 1
    return low


def cumulative(probabilities: np.ndarray) -> np.ndarray:
    """Running sums along the last axis, ending at exactly 1 so that no draw falls past them."""
    sums = np.cumsum(probabilities, axis=-1)
    return np.ascontiguousarray(np.where(sums >= sums[..., -1:], 1.0, sums))
