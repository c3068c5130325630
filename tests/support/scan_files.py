"""Writers of scan files that share nothing with voxelops."""

import laspy
import numpy as np

ORIGIN = np.array([512_345.0, 5_412_345.0, 300.0])
PLY_TYPES = {"f8": "double", "f4": "float", "u1": "uchar", "u2": "ushort", "i4": "int"}


def records(count=50, seed=0, kind="<f8", origin=ORIGIN):
    """Points on whole millimetres, with an intensity, colours and a time."""
    rng = np.random.default_rng(seed)
    xyz = np.round(origin + rng.integers(0, 9000, (count, 3)) / 1000, 3)
    values = [rng.integers(0, 60_000, count), *rng.integers(0, 256, (3, count)), rng.random(count)]
    formats = [kind] * 3 + ["<u2", "u1", "u1", "u1", "<f8"]
    names = "x,y,z,intensity,red,green,blue,gps_time"
    return np.asarray(np.rec.fromarrays([*xyz.T, *values], formats=formats, names=names))


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def ply(rows, form="binary_little_endian", comment="", faces=False):
    head = f"ply\nformat {form} 1.0\n{comment}element vertex {len(rows)}\n"
    head += "".join(f"property {PLY_TYPES[rows[n].dtype.str[1:]]} {n}\n" for n in rows.dtype.names)
    head += "element face 1\nproperty list uchar int vertex_indices\n" * faces + "end_header\n"
    if form == "ascii":
        return (head + lines(rows) + "3 0 1 2\n" * faces).encode()
    order = ">" if "big" in form else "<"
    face = b"\3" + np.arange(3, dtype=f"{order}i4").tobytes()
    return head.encode() + rows.astype(rows.dtype.newbyteorder(order)).tobytes() + face * faces


def pcd(rows, form="binary", version="0.7"):
    types = [rows.dtype[name] for name in rows.dtype.names]
    head = [
        ["VERSION", version],
        ["FIELDS", *rows.dtype.names],
        ["SIZE", *(t.base.itemsize for t in types)],
        ["TYPE", *(t.base.kind.upper() for t in types)],
        ["COUNT", *(int(np.prod(t.shape)) for t in types)],
        ["WIDTH", len(rows)],
        ["HEIGHT", 1],
        ["VIEWPOINT", 1, 2, 3, 0, 1, 0, 0],
        ["POINTS", len(rows)],
        ["DATA", form],
    ]
    body = lines(rows).encode() if form == "ascii" else rows.tobytes()
    if form == "binary_compressed":  # as LZF's runs of 32 literal bytes
        plain = b"".join(rows[name].tobytes() for name in rows.dtype.names)
        runs = [plain[start : start + 32] for start in range(0, len(plain), 32)]
        packed = b"".join(bytes([len(run) - 1]) + run for run in runs)
        body = np.uint32([len(packed), len(plain)]).tobytes() + packed
    return lines(head).encode() + body


def write_las(path, rows, point_format=7):
    cloud = laspy.create(point_format=point_format, file_version="1.4")
    cloud.header.offsets, cloud.header.scales = ORIGIN - 7, [0.001] * 3
    cloud.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["UTM zone 32N"]'))
    cloud.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 7, "notes", b"windy")])
    cloud.x, cloud.y, cloud.z = rows["x"], rows["y"], rows["z"]
    for name in rows.dtype.names[3:]:
        cloud[name] = rows[name]
    cloud.write(path)


def table(rows, separator=",", heading=True):
    return lines([*[rows.dtype.names] * heading, *rows], separator).encode()


NAMED = {
    "little.ply": ply,
    "big.ply": lambda rows: ply(rows, "binary_big_endian"),
    "text.PLY": lambda rows: ply(rows, "ascii"),
    "binary.pcd": pcd,
    "text.pcd": lambda rows: pcd(rows, "ascii"),
    "packed.pcd": lambda rows: pcd(rows, "binary_compressed"),
    "a.csv": table,
    "a.txt": lambda rows: table(rows, "\t"),
    "a.xyz": lambda rows: table(rows, " "),
    "a.las": None,
    "a.laz": None,
    "a.npy": None,
}


def write(folder, name, rows):
    path = folder / name
    if name.endswith(".npy"):
        np.save(path, rows)
    elif name.endswith((".las", ".laz")):
        write_las(path, rows, 7 if "red" in rows.dtype.names else 6)
    else:
        path.write_bytes(NAMED[name](rows))
    return path
