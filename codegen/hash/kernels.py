"""The hash table's kernels. Races decide which slot a key gets, and nothing that a caller sees."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.types import KEYS


class LinkKeys(Loop):
    """Gives each entry a slot."""

    variants = every(K=KEYS)
    includes = ("hash/slots.h",)
    arguments = "Slots slots, const K* keys"

    def body(self) -> Iterator[str]:
        yield "slots.occupy(hash_key(keys[i]), i);"


class FindEntries(Loop):
    """Each given key's entry, or -1."""

    variants = every(K=KEYS)
    index = "int32_t"
    arguments = "Slots slots, const K* keys, const K* given, int32_t* entries"

    def body(self) -> Iterator[str]:
        yield """
            const K key = given[i];
            const uint32_t hash = hash_key(key);
            entries[i] = slots.entry(slots.words[slots.find(slots.home(hash), hash, key, keys)]);
        """


class ReadValues(Loop):
    """Each entry's value, or 0 for an entry of -1."""

    variants = every(V=KEYS)
    on_cpu = True
    index = "int32_t"
    arguments = "const int32_t* entries, const V* values, V* out, bool* found"

    def body(self) -> Iterator[str]:
        yield """
            const int32_t entry = entries[i];
            const V value = values[greater(entry, 0)];
            out[i] = entry >= 0 ? value : V(0);
            found[i] = entry >= 0;
        """


class MarkFound(Loop):
    on_cpu = True
    index = "int32_t"
    arguments = "const int32_t* entries, bool* found"

    def body(self) -> Iterator[str]:
        yield "found[i] = entries[i] >= 0;"


class ClearWriters(Loop):
    index = "int32_t"
    arguments = "const int32_t* entries, int32_t* last"

    def body(self) -> Iterator[str]:
        yield "if (entries[i] >= 0) last[entries[i]] = -1;"


class FindLastWriters(ClearWriters):
    def body(self) -> Iterator[str]:
        yield "if (entries[i] >= 0) atomicMax(last + entries[i], i);"


class WriteValues(Loop):
    """Of the values given for one entry, the last."""

    variants = every(V=KEYS)
    index = "int32_t"
    arguments = "const int32_t* entries, const int32_t* last, const V* given, V* values"

    def body(self) -> Iterator[str]:
        yield "if (entries[i] >= 0 && last[entries[i]] == i) values[entries[i]] = given[i];"


class MarkNewKeys(Loop):
    """Flags where each key that the table lacks first appears. A scan puts its total last."""

    index = "int32_t"
    arguments = "const int32_t* entries, const int32_t* first, int32_t* flags"

    def body(self) -> Iterator[str]:
        yield "flags[i] = i < n - 1 && entries[i] < 0 && first[i] == i;"


class AppendKeys(Loop):
    """Numbers the new keys from `size` on, with values of 0. The last element writes the count."""

    variants = every(K=KEYS, V=KEYS)
    index = "int32_t"
    arguments = """Table<K, V> table, int64_t size, const K* given, const int32_t* first,
        const int32_t* rank, int32_t* entries, int64_t* count"""

    def body(self) -> Iterator[str]:
        yield """
            if (i == n - 1) {
              *count = size + rank[i];
            } else if (entries[i] < 0) {
              const int32_t entry = entries[i] = int32_t(size + rank[first[i]]);
              if (first[i] != i) return;
              table.keys[entry] = given[i];
              table.values[entry] = 0;
              table.slots.occupy(hash_key(given[i]), entry);
            }
        """


KERNELS = (
    LinkKeys,
    FindEntries,
    ReadValues,
    MarkFound,
    ClearWriters,
    FindLastWriters,
    WriteValues,
    MarkNewKeys,
    AppendKeys,
)
