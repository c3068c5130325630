"""A simulated data set in KITTI's layout: cars on flat ground, within 13 m of the sensor."""

import numpy as np
from PIL import Image

GROUND, CAR = -1.7, np.array([3.9, 1.6, 1.56])
CAMERA = "100 0 320 0 0 100 96 0 0 0 1 0"
CALIBRATION = "".join(f"P{n}: {CAMERA}\n" for n in range(4)) + (
    "R0_rect: 1 0 0 0 1 0 0 0 1\n"
    "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    "Tr_imu_to_velo: 1 0 0 0 0 1 0 0 0 0 1 0\n"
)


def _car(rng, x, y):
    """Points on its faces, and its line in the label file."""
    x, y, yaw = rng.normal([x, y, 0], [0.2, 0.2, 0.1])
    local = rng.uniform(-1, 1, (300, 3))
    local *= 0.48 * CAR / np.abs(local).max(1, keepdims=True)
    turn = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    points = local @ turn + [x, y, GROUND + CAR[2] / 2]
    pixels = [320, 96] - 100 * points[:, 1:] / points[:, :1]
    # The metric leaves out what is under 40 pixels high.
    box = np.add([*pixels.min(0), *pixels.max(0)], [0, -20, 0, 20])
    angle = -yaw - np.pi / 2
    numbers = [angle + np.arctan2(y, x), *box, *CAR[::-1], -y, -GROUND, x, angle]
    return points, "Car 0 0 " + " ".join(f"{number:.2f}" for number in numbers)


def write(root, frames=24):
    """Every frame is in every split, and holds two cars and a DontCare region."""
    rng, names = np.random.default_rng(0), [f"{frame:06}" for frame in range(frames)]
    (root / "ImageSets").mkdir(parents=True)
    for split in ("train", "val", "trainval", "test"):
        (root / "ImageSets" / f"{split}.txt").write_text("\n".join(names))
    training = root / "training"
    for folder in ("calib", "image_2", "label_2", "velodyne"):
        (training / folder).mkdir(parents=True)
    (root / "testing").symlink_to("training")
    for name in names:
        cars, labels = zip(_car(rng, 4.5, -2.5), _car(rng, 4.5, 2.5), strict=True)
        ground = rng.uniform([1, -6, GROUND - 0.05], [12, 6, GROUND], (400, 3))
        xyz = np.vstack([*cars, ground])
        points = np.hstack([xyz, rng.uniform(0, 1, (len(xyz), 1))])
        points.astype(np.float32).tofile(training / "velodyne" / f"{name}.bin")
        ignored = "DontCare -1 -1 -10 1 1 9 9 -1 -1 -1 -1000 -1000 -1000 -10"
        (training / "label_2" / f"{name}.txt").write_text("\n".join([*labels, ignored]))
        (training / "calib" / f"{name}.txt").write_text(CALIBRATION)
        Image.new("RGB", (640, 192)).save(training / "image_2" / f"{name}.png")
