"""A hash table in tensors: entries in order of first insertion, and an index of slots over them."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import as_bits
from codegen.hash.kernels import KERNELS

_WORDS = as_bits("int32", "int64", "uint32", "uint64", "float32", "float64")
_STORAGE = ("keys", "values", "slots")


class Hash(Family):
    """The capacity is a power of two. `hash/slots.h` has the format of the slots."""

    kernels = KERNELS

    hash_index = op(
        "The slots of the first `size` keys, which are distinct.",
        "K keys[capacity], int size",
        "int32 slots[2 * capacity]",
        long=_STORAGE,
        K=_WORDS,
    )

    hash_insert = op(
        """Appends the new keys to the `size` present, and writes the new size to `count`.

        Of equal keys the last value wins. Without values, new keys get 0 and others keep theirs.
        If it fails, it has changed nothing.
        """,
        "K given[n], V? given_values[n], int size, K! keys[capacity], V! values[capacity],"
        "int32! slots[2 * capacity], int64! count[1]",
        long=_STORAGE,
        K=_WORDS,
        V=_WORDS,
    )

    hash_query = op(
        "Each key's value, or 0, and whether it was found.",
        "K given[n], K keys[capacity], V values[capacity], int32 slots[2 * capacity]",
        "V out[n], bool found[n]",
        long=_STORAGE,
        K=_WORDS,
        V=_WORDS,
    )

    hash_update = op(
        "Sets the values of the keys that are present, and says which those are.",
        "K given[n], V given_values[n], K keys[capacity], V! values[capacity],"
        "int32 slots[2 * capacity]",
        "bool found[n]",
        long=_STORAGE,
        K=_WORDS,
        V=_WORDS,
    )
