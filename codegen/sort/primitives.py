"""The kernels behind `sort_pairs`, `first_occurrence` and `group_by`, which all families call."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.types import KEYS


class Primitive(Loop):
    header = "primitives"
    includes = ("core/keys.h",)


class Positions(Primitive):
    arguments = "int32_t* positions"

    def body(self) -> Iterator[str]:
        yield "positions[i] = int32_t(i);"


class ClaimFirst(Primitive):
    """A slot belongs to one key for good and holds the least position seen with it, so the order
    in which threads arrive decides where a key lands and nothing else."""

    variants = every(K=KEYS)
    index = "uint32_t"
    arguments = "const K* keys, uint32_t* table, uint32_t slots, int32_t* slot_of"

    def body(self) -> Iterator[str]:
        yield """
            const K key = keys[i];
            uint32_t slot = home_slot(hash_key(key), slots), owner;
            while ((owner = atomicCAS(table + slot, UINT32_MAX, i)) != UINT32_MAX) {
              if (keys[owner] == key) break;
              slot = slot + 1 == slots ? 0 : slot + 1;
            }
            if (owner != UINT32_MAX && i < owner) atomicMin(table + slot, i);
            slot_of[i] = int32_t(slot);
        """


class ReadFirst(Primitive):
    """Replaces each slot by the position that it holds."""

    index = "int32_t"
    arguments = "const uint32_t* table, int32_t* first"

    def body(self) -> Iterator[str]:
        yield "first[i] = int32_t(table[uint32_t(first[i])]);"


class GroupKeys(Primitive):
    """Each item's group, or `count` if it has none, and its position."""

    variants = every(I=KEYS)
    arguments = "const I* index, int32_t count, int32_t* keys, int32_t* positions"

    def body(self) -> Iterator[str]:
        yield """
            keys[i] = within(index[i], count) ? int32_t(index[i]) : count;
            positions[i] = int32_t(i);
        """


class GroupStarts(Primitive):
    """Where each group begins among the sorted keys."""

    index = "int32_t"
    arguments = "const int32_t* sorted, int32_t items, int32_t* starts"

    def body(self) -> Iterator[str]:
        yield """
            uint32_t low = 0, high = items;
            while (low < high) {
              const uint32_t middle = (low + high) / 2;
              if (sorted[middle] < i) low = middle + 1; else high = middle;
            }
            starts[i] = int32_t(low);
        """


KERNELS = (Positions, ClaimFirst, ReadFirst, GroupKeys, GroupStarts)
