"""Random draws inside compiled code.

A stream is the state of NumPy's PCG64 generator as four unsigned words: the high and low halves of
its state, and then of its increment. `uniform` continues the same sequence as `Generator.random`,
so a compiled loop draws just what an environment would.
"""

import numpy as np

from .jit import jit_inline
from .numba_internals import multiply_add_128
from .validation import check_count

STREAM_WORDS = 4
_PCG_MULTIPLIER = (np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645))


def seeds(seed: int, count: int) -> list[int]:
    """Independent seeds derived from one."""
    sequence = np.random.SeedSequence(check_count("seed", seed, high=2**128))
    return sequence.generate_state(count, np.uint64).tolist()


def stream(seed: int | None) -> np.ndarray:
    """The stream of `np.random.default_rng(seed)`, which `env.reset(seed=seed)` also uses."""
    generator = np.random.PCG64(seed).state["state"]
    state_halves = divmod(generator["state"], 2**64)
    increment_halves = divmod(generator["inc"], 2**64)
    return np.array(state_halves + increment_halves, np.uint64)


@jit_inline
def uniform(words: np.ndarray) -> float:
    """The stream's next number in [0, 1)."""
    # The state takes one step of a linear congruential generator.
    state = (words[0], words[1])
    increment = (words[2], words[3])
    high, low = multiply_add_128(state, _PCG_MULTIPLIER, increment)
    words[0] = high
    words[1] = low

    # The output is the XOR of its halves, rotated right by its top six bits.
    folded = high ^ low
    right = high >> np.uint64(58)
    left = (np.uint64(64) - right) & np.uint64(63)
    bits = (folded >> right) | (folded << left)

    # A double holds the top 53 of those 64 bits.
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@jit_inline
def pick(cumulative: np.ndarray, u: float) -> int:
    """The first index whose cumulative probability exceeds `u`, by bisection."""
    low = 0
    high = len(cumulative) - 1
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
    totals = sums[..., -1:]
    return np.ascontiguousarray(np.where(sums >= totals, 1.0, sums))
