"""What the tests share: references, valid calls, scans, and the one door to private names."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
