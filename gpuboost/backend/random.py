"""Random numbers as a hash of counters, so that no draw depends on who makes it or when."""

from hashlib import blake2b

from gpuboost.backend.operands import Array, Namespace


def random_bits(xp: Namespace, key: Array, counter: Array) -> Array:
    """64 bits for a key and a counter: the SplitMix64 generator's output number `counter`."""
    step = xp.astype(counter, xp.uint64) + 1
    bits = xp.astype(key, xp.uint64) + step * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def uniform(xp: Namespace, key: Array, counter: Array) -> Array:
    """A float64 in [0, 1)."""
    return (
        xp.astype(xp.astype(random_bits(xp, key, counter) >> 11, xp.int64), xp.float64) * 2.0**-53
    )


def derive_key(seed: int, purpose: str, index: int = 0) -> int:
    """A key, which fits int64, for draws independent of those for any other purpose or index."""
    return (
        int.from_bytes(blake2b(f"{seed} {purpose} {index}".encode(), digest_size=8).digest()) >> 1
    )
