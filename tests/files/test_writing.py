"""Labels join a file's own fields, and a failure leaves everything as it was."""

from pathlib import Path
from unittest import mock

import laspy
import numpy as np
import pytest
import torch

from tests.support import scan_files as files
from voxelops.io import read_points, write_labels

LABELS = torch.arange(50) % 23


def labelled(source, labels=LABELS, suffix=None, **options):
    target = source.with_name(f"out-{source.stem}{suffix or source.suffix}")
    write_labels(source, target, labels, **options)
    return target


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("name", files.NAMED)
def test_fields_stay_and_labels_are_added_then_replaced(tmp_path, name, count):
    path = files.write(tmp_path, name, files.records(count))
    field = "classification" if ".la" in name else "label"
    before = read_points(path).fields
    for labels in (LABELS[:count], LABELS.numpy()[:count] + 100):
        path = labelled(path, labels)
        after, wanted = read_points(path).fields, before | {field: labels}
        assert [(k, v.tolist()) for k, v in after.items()] == [
            (k, v.tolist()) for k, v in wanted.items()
        ]
        assert all(after[k].dtype == v.dtype for k, v in before.items())


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_a_ply_keeps_its_comments_and_faces(tmp_path, form):
    rows, source, comment = files.records(), tmp_path / "a.ply", "comment EPSG:25832, München\n"
    source.write_bytes(files.ply(rows, form, comment, faces=True))
    wanted = np.empty(len(rows), [*rows.dtype.descr, ("label", "<i4")])
    wanted[list(rows.dtype.names)], wanted["label"] = rows, LABELS
    assert labelled(source).read_bytes() == files.ply(wanted, form, comment, faces=True)


@pytest.mark.parametrize("form", ["ascii", "binary", "binary_compressed"])
def test_a_pcd_keeps_its_viewpoint_and_rows(tmp_path, form):
    content = files.pcd(files.records(), form).replace(b"50\nHEIGHT 1", b"25\nHEIGHT 2")
    (tmp_path / "a.pcd").write_bytes(b"# map frame\n" + content)
    written = labelled(tmp_path / "a.pcd").read_bytes()
    assert written.startswith(b"# map frame\n")
    assert b"WIDTH 25\nHEIGHT 2\nVIEWPOINT 1.0 2.0 3.0 0.0 1.0 0.0 0.0\n" in written


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("field", ["classification", "predicted"])
def test_las_keeps_its_integers_and_coordinate_system(tmp_path, suffix, field):
    source = files.write(tmp_path, "a.laz", files.records())
    before, after = laspy.read(source), laspy.read(labelled(source, suffix=suffix, field=field))
    assert after.header.are_points_compressed == (suffix == ".laz")
    assert after[field].tolist() == LABELS.tolist()
    for name in set(before.points.array.dtype.names) - {field}:
        np.testing.assert_array_equal(after.points.array[name], before.points.array[name])
    for name in ("scales", "offsets", "mins", "maxs"):
        np.testing.assert_array_equal(getattr(after.header, name), getattr(before.header, name))
    assert after.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["UTM zone 32N"]'
    assert after.evlrs[0].record_data == b"windy"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.xyz", "# Köln\n1.10 2 3\n4 5e0 6\n", "# Köln\n1.10 2 3 7\n4 5e0 6 -1\n"),
        ("a.pts", "2\n1 2 3 9\n4 5 6 8\n", "2\n1 2 3 9 7\n4 5 6 8 -1\n"),
        ("a.txt", "//X;Y;Z\n1;2;3\n4;5;6\n", "//X;Y;Z;label\n1;2;3;7\n4;5;6;-1\n"),
        (
            "a.csv",
            'x,y,z,id\n1,2,3,007\n4,5,6,"NA, é"\n',
            'x,y,z,id,label\n1,2,3,007,7\n4,5,6,"NA, é",-1\n',
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_text_stays_the_text_that_it_was(tmp_path, name, before, after, encoding):
    (tmp_path / name).write_bytes(before.encode(encoding))
    assert labelled(tmp_path / name, torch.tensor([7, -1])).read_bytes() == after.encode(encoding)


def test_tables_get_a_last_column(tmp_path):
    points = np.random.default_rng(0).random((50, 3), np.float32)
    wanted = np.column_stack([points, LABELS]).astype(np.float32)
    points.tofile(tmp_path / "a.bin")
    np.save(tmp_path / "a.npy", points)
    assert labelled(tmp_path / "a.bin", columns=3).read_bytes() == wanted.tobytes()
    np.testing.assert_array_equal(np.load(labelled(tmp_path / "a.npy")), wanted, strict=True)


def test_a_refusal_changes_nothing(tmp_path):
    source, target, link = (tmp_path / name for name in ("a.las", "b.las", "link.las"))
    files.write_las(source, files.records(), point_format=3)
    target.write_bytes(b"earlier")
    link.hardlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for to, labels, error, message in [
        (source, LABELS, ValueError, "must not be its source"),
        (link, LABELS, ValueError, "must not be its source"),
        (target, LABELS[1:], ValueError, r"shape \[50\]"),
        (target, LABELS.float(), TypeError, "must be integers"),
        (target, LABELS + 10, ValueError, "holds 0 to 31"),
        (target, LABELS - 1, ValueError, "holds 0 to 31"),
        (tmp_path / "b.ply", LABELS, ValueError, r"must end in \.las"),
        (tmp_path / "no" / "b.las", LABELS, FileNotFoundError, "folder that exists"),
    ]:
        with pytest.raises(error, match=message):
            write_labels(source, to, labels)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["little.ply", "text.PLY", "binary.pcd", "text.pcd", "a.npy"])
def test_a_label_that_its_field_cannot_hold_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="label 256 does not fit the file's uint8"):
        labelled(files.write(tmp_path, name, files.records()), LABELS + 240, field="red")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", ["little.ply", "text.PLY", "binary.pcd", "text.pcd", "a.npy"])
def test_each_format_counts_the_labels_and_reads_its_source_once(tmp_path, name):
    source = files.write(tmp_path, name, files.records())
    assert_counted_in_one_reading(source)


def test_so_do_tables(tmp_path):
    table = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    np.savetxt(tmp_path / "a.xyz", table)
    assert_counted_in_one_reading(tmp_path / "a.xyz")
    table.tofile(tmp_path / "a.bin")
    for wrong in (LABELS[1:], LABELS[:, None]):
        with pytest.raises(ValueError, match=r"shape \[50\]"):
            labelled(tmp_path / "a.bin", wrong, columns=4)
    np.savetxt(tmp_path / "flat.xyz", table[:, :2])
    with pytest.raises(ValueError, match="needs x, y and z"):
        labelled(tmp_path / "flat.xyz")


def assert_counted_in_one_reading(source):
    for wrong in (LABELS[1:], LABELS[:, None], LABELS[:1]):
        with pytest.raises(ValueError, match=r"shape \[50\]"):
            labelled(source, wrong)
    assert list(source.parent.iterdir()) == [source]
    with mock.patch.object(Path, "open", autospec=True, side_effect=Path.open) as opened:
        labelled(source)
    assert [call.args[0] for call in opened.call_args_list].count(source) == 1
