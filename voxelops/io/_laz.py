"""The sizes in a LAZ file. Its decoder ends the process if it cannot allocate what they say."""

from typing import BinaryIO

import laspy
import lazrs

_UNCHUNKED, _LAYERED = 1, 3
# The layers of a chunk, by point format. Each extra byte adds one.
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}
_ROOMIEST_CHUNK = 10_000_000


def check_chunks(file: BinaryIO, header: laspy.LasHeader, size: int) -> None:
    settings = header.vlrs.get("LasZipVlr")[0].record_data
    vlr, first = lazrs.LazVlr(settings), header.offset_to_point_data
    method, format = int.from_bytes(settings[:2], "little"), header.point_format
    _require(vlr.item_size() == format.size)
    table = _integer(file, first, 8)
    if table <= first:  # a writer that could not seek has put it at the end
        table = _integer(file, size - 8, 8)
    if method == _UNCHUNKED or not first < table < size:
        return
    _require(0 <= _integer(file, table + 4, 4) <= table - first)
    file.seek(first)
    chunks, at = lazrs.read_chunk_table(file, vlr), first + 8
    _require(sum(points for points, _ in chunks) >= header.point_count)
    layers = _LAYERS[format.id] + format.num_extra_bytes if method == _LAYERED else 0
    for points, length in chunks:
        _require(points <= max(header.point_count, _ROOMIEST_CHUNK) and at + length <= table)
        file.seek(at + format.size + 4)  # past the first point and the count
        sizes = file.read(4 * layers if points and length else 0)
        _require(sum(memoryview(sizes).cast("I")) <= length)
        at += length


def _integer(file: BinaryIO, at: int, length: int) -> int:
    file.seek(at)
    return int.from_bytes(file.read(length), "little", signed=True)


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("its compressed points are damaged or cut off")
