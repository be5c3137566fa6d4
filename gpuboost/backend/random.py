"""Random numbers as a hash of counters, so that no draw depends on who makes it or when."""

from hashlib import blake2b

from gpuboost.backend.operands import Array, Namespace


def random_bits(xp: Namespace, key: Array, counter: Array) -> Array:
    """The SplitMix64 generator's output number `counter`, as int64: PyTorch can't add uint64."""
    bits = key + (xp.astype(counter, xp.int64) + 1) * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ top_bits(bits, 34)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ top_bits(bits, 37)) * (0x94D049BB133111EB - 2**64)
    return bits ^ top_bits(bits, 33)


def top_bits(bits: Array, count: int) -> Array:
    """As a number that is not negative."""
    return (bits >> (64 - count)) & (2**count - 1)


def uniform(xp: Namespace, key: Array, counter: Array) -> Array:
    """A float64 in [0, 1)."""
    return xp.astype(top_bits(random_bits(xp, key, counter), 53), xp.float64) * 2.0**-53


def derive_key(seed: int, purpose: str, index: int = 0) -> int:
    """A key, which fits int64, for draws independent of those for any other purpose or index."""
    digest = blake2b(f"{seed} {purpose} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
