"""`python -m voxelops` prints `build_info()`."""

from voxelops import build_info

if __name__ == "__main__":
    for key, value in build_info().items():
        print(f"{key}: {(', '.join(value) or 'none') if isinstance(value, list) else value}")
