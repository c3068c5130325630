"""Files as people save them give the clean file's points, or an error that names the cause."""

import pickle

import numpy as np
import pytest
import torch

from tests.support import scan_files as files
from voxelops.io import count_points, read_points

ROWS = [[1.5, 2, 3, 9], [4, 5, 6.25, 8]]
PLY = "ply\nformat ascii 1.0\nelement vertex 2\n{}end_header\n1.5 2 3 9\n4 5 6.25 8\n".format(
    "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
)
PCD = (
    "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 2\n"
    "HEIGHT 1\nPOINTS 2\nDATA ascii\n1.5 2 3 9\n4 5 6.25 8\n"
)
TEXT = "1.5 2 3 9\n4 5 6.25 8\n"
CSV = "x,y,z,intensity\n1.5,2,3,9\n4,5,6.25,8\n"


def read(folder, suffix, content, **options):
    path = folder / f"scan.{suffix}"
    if suffix == "npy" and isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    return read_points(str(path), **options)


def joined(cloud):
    return torch.cat([cloud.xyz.double(), cloud.features.double()], 1).tolist()


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("name", files.NAMED)
def test_every_format_gives_the_same_cloud(tmp_path, name, count):
    rows = files.records(count)
    path = files.write(tmp_path, name, rows)
    cloud = pickle.loads(pickle.dumps(read_points(path)))
    assert (cloud.xyz.dtype, cloud.features.dtype) == (torch.float64, torch.float32)
    wanted = np.stack([rows[field] for field in rows.dtype.names[:7]], 1)
    np.testing.assert_allclose(cloud.xyz, wanted[:, :3], rtol=0, atol=1e-9 * (".la" in name))
    np.testing.assert_array_equal(cloud.features, wanted[:, 3:])
    np.testing.assert_array_equal(cloud.fields["gps_time"], rows["gps_time"])
    assert (cloud.fields["intensity"] >= 0).all()
    assert count_points(path) == count
    for part in (slice(7, 20), slice(-3, None), slice(60, 70)):
        assert joined(read_points(path, rows=part)) == joined(cloud)[part]


@pytest.mark.parametrize("name", [name for name in files.NAMED if name[0] != "a"])
def test_float32_stays_float32(tmp_path, name):
    rows = files.records(kind="<f4", origin=0)
    xyz = read_points(files.write(tmp_path, name, rows)).xyz
    assert xyz.dtype == torch.float32
    np.testing.assert_array_equal(xyz[:, 1], rows["y"])


@pytest.mark.parametrize(("suffix", "clean"), [("ply", PLY), ("pcd", PCD)])
def test_text_keeps_digits_that_its_declared_float32_would_lose(tmp_path, suffix, clean):
    assert read(tmp_path, suffix, clean.replace("1.5", "5412345.123")).xyz[0, 0] == 5412345.123


@pytest.mark.parametrize("suffix", ["xyz", "bin"])
def test_an_empty_file_has_no_points(tmp_path, suffix):
    assert read(tmp_path, suffix, "").xyz.shape == (0, 3)


def test_degrees_keep_their_doubles(tmp_path):
    text = PLY.replace("float", "double").replace("1.5", "47.300001")
    assert read(tmp_path, "ply", text).xyz[0, 0] == 47.300001


HABITS = {
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "a byte order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: text.replace("\n", "\n\n").replace("ply\n\n", "ply\n"),
    "no last newline": str.rstrip,
    "more spaces": lambda text: text.replace(" 2 3", "  2   3").replace("9\n", "9 \n"),
    "exponents": lambda text: text.replace("1.5", "+15E-1"),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize(
    ("suffix", "clean"),
    {"ply": PLY, "pcd": PCD, "xyz": TEXT, "csv": CSV, "pts": "2\n" + TEXT}.items(),
    ids=lambda value: value[:3],
)
def test_habits_change_nothing(tmp_path, suffix, clean, habit):
    assert joined(read(tmp_path, suffix, HABITS[habit](clean))) == ROWS


SAME = [
    ("ply", PLY.replace("element", "comment München end_header\nobj_info a\nelement")),
    ("ply", PLY.replace("element", "comment München\nelement").encode("latin-1")),
    *(("ply", PLY.replace("intensity", n)) for n in ("reflectance", "i", "scalar_Intensity")),
    ("pcd", ("# München\n" + PCD).encode("latin-1")),
    ("pcd", PCD.replace("0.7", ".5")),
    ("pcd", PCD.replace("COUNT 1 1 1 1\n", "")),
    (
        "pcd",
        PCD.replace("z ", "z _ ")
        .replace("4 4\n", "4 1 4\n")
        .replace("F F\n", "F U F\n")
        .replace("1 1\n", "1 0 1\n"),
    ),
    ("txt", "//X Y Z Scalar_Intensity\n" + TEXT),
    ("txt", ("# München, 2024\n" + TEXT + "# the end\n").encode("latin-1")),
    ("txt", "# id x y z i\n7 1.5 2 3 9\n8 4 5 6.25 8\n"),
    ("txt", TEXT.replace(" ", "\t")),
    ("xyz", "   1.5   2 3 9\n  4 5 6.25 8\n"),
    ("csv", TEXT.replace(" ", ", ")),
    ("csv", CSV.replace(",", ";")),
    ("csv", CSV.replace("\n", ",\n") + ",,,,\n"),
    ("csv", CSV.replace("x,y,z", '"X (m)","Y (m)","Z (m)"')),
    ("csv", "Intensity,Northing,Easting,Elevation\n9,2,1.5,3\n8,5,4,6.25\n"),
    ("pts", "1\n1.5 2 3 9\n1\n4 5 6.25 8\n"),
    ("bin", np.float32(ROWS).tobytes()),
    ("npy", np.asfortranarray(np.array(ROWS, ">f8"))),
]


@pytest.mark.parametrize(("suffix", "content"), SAME, ids=range(len(SAME)))
def test_other_spellings_give_the_same_points(tmp_path, suffix, content):
    assert joined(read(tmp_path, suffix, content)) == ROWS


SIX = files.records(3000, origin=0)[["x", "y", "z", "red", "green", "blue"]].tolist()
PACKED = files.pcd(files.records(), "binary_compressed")
REFUSED = [
    ("ply", PLY.replace("vertex 2", "vertex 1"), "holds 2 rows, but its header says 1"),
    ("ply", PLY.replace("vertex 2", "vertex 3"), "holds 2 rows, but its header says 3"),
    ("ply", PLY.replace(" 8\n", "\n"), "a value for intensity|unreadable"),
    ("ply", files.ply(files.records())[:-9], "length"),
    ("pcd", PCD.replace("POINTS 2", "POINTS 1"), "holds 2 points, but its header says 1"),
    ("pcd", PCD.replace("POINTS 2\n", ""), "lacks POINTS"),
    ("pcd", PCD.replace("x y z", "a b c"), "must include x, y and z, got 'a'"),
    ("pcd", files.pcd(files.records())[:-9], "holds 49 points, but its header says 50"),
    ("pcd", PCD.replace("COUNT 1", "COUNT 2147483648"), "claims 2,147,483,651 values a point"),
    ("pcd", PACKED[:-9], "damaged or cut off"),
    ("pcd", PACKED.replace(b"POINTS 50", b"POINTS 49"), "holds 1,850 bytes of points, but"),
    ("pts", "3\n" + TEXT, "holds 2 points, but its header says 3"),
    ("xyz", TEXT + "7 8", "column 3 of point 3 must be a number"),
    ("xyz", TEXT + "1 2 3 4 5\n", "Expected 4 fields in line 3"),
    ("xyz", "1 2\n3 4\n", "needs x, y and z"),
    ("txt", "1,5 2,5 3,5\n", "must be a number, got '5 2'"),
    ("csv", "x;y;z\n1,5;2,5;3\n", "x of point 1 must be a number, got '1,5'.*decimal point"),
    ("csv", "Survey of May\n" + CSV, "first line must hold numbers.*Survey of May"),
    ("csv", CSV.replace("intensity", "z"), "different names"),
    ("csv", CSV.replace(",intensity", ""), "holds 4 columns, but its header says 3"),
    ("csv", CSV.replace("6.25", ""), "z of point 2 must be a number"),
    ("csv", CSV.encode("utf-16"), "UTF-16"),
    ("npy", np.ones((4, 5000)), "looks transposed"),
    ("npy", np.ones(12), r"\[N, 3 or more\]"),
    ("bin", np.float32(SIX).tobytes(), "does not look like points with 4.*columns=6"),
    ("bin", np.float64(SIX).tobytes(), "If it holds float32 values"),
    ("pcd.bin", np.float32(SIX)[:, :4].tobytes(), "with 5 float32 columns.*columns=4"),
    ("las", b"LASF" + b"\x3f" * 400, "header is damaged"),
    ("ply", PLY.replace("float z", "float h"), "lacks z"),
    ("csv", CSV.replace("1.5", "#N/A"), "x of point 1 must be a number, got '#N/A'"),
    ("e57", "", "must end in"),
    *((suffix, "12345", "scan") for suffix in ("bin", "npy", "ply", "pcd", "las", "laz", "xyz")),
]


@pytest.mark.parametrize(("suffix", "content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_a_file_that_could_be_misread_is_refused(tmp_path, suffix, content, message):
    with pytest.raises(ValueError, match=message) as raised:
        read(tmp_path, suffix, content)
    assert f"scan.{suffix}" in str(raised.value)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_a_cut_las_file_is_refused(tmp_path, name):
    path = files.write(tmp_path, name, files.records(500))
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(ValueError, match=name):
        read_points(path)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        *((name, at) for name in ("a.las", "a.laz") for at in (96, 100, 247)),  # in the header
        ("a.laz", lambda first, table: first + 8 + 36 + 4),  # the size of a layer
        ("a.laz", lambda first, table: table + 4),  # the number of chunks
        ("a.laz", lambda first, table: first - 34),  # the points in a chunk
    ],
)
def test_a_wild_size_in_a_las_file_allocates_nothing(tmp_path, memory_cap, name, place):
    path = files.write(tmp_path, name, files.records())
    content = bytearray(path.read_bytes())
    first = int.from_bytes(content[96:100], "little")
    table = int.from_bytes(content[first : first + 8], "little")
    at = place(first, table) if callable(place) else place
    content[at : at + 4] = b"\xff\xff\xff\x7f"
    path.write_bytes(content)
    with memory_cap(), pytest.raises(ValueError, match=r"damaged|header says"):
        read_points(path)


def test_columns_are_for_bin_files(tmp_path):
    assert read(tmp_path, "bin", np.float32(SIX).tobytes(), columns=6).features.shape == (3000, 3)
    with pytest.raises(ValueError, match="at least 3"):
        read(tmp_path, "bin", b"", columns=2)
    with pytest.raises(ValueError, match="states its own"):
        read(tmp_path, "ply", PLY, columns=4)


def test_text_and_missing_values_are_kept(tmp_path):
    cloud = read(tmp_path, "csv", 'x,y,z,i,note\n1,2,nan,,"oak, old"\n4,5,6,7,NA\n')
    assert cloud.fields["note"] == ["oak, old", "NA"]
    np.testing.assert_array_equal(joined(cloud), [[1, 2, np.nan, np.nan], [4, 5, 6, 7]])


@pytest.mark.parametrize("form", ["binary", "binary_compressed"])
def test_packed_colours_and_fields_of_several_values(tmp_path, form):
    rows = np.zeros(4, [*((axis, "f4") for axis in "xyz"), ("normal", "f4", 3), ("rgb", "f4")])
    rows["normal"], rows["rgb"] = np.arange(12).reshape(4, 3), np.uint32(0x102030).view("f4")
    cloud = read(tmp_path, "pcd", files.pcd(rows, form))
    assert cloud.fields["normal"].tolist() == rows["normal"].tolist()
    assert cloud.features.tolist() == [[0, 16, 32, 48]] * 4
