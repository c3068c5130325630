"""`pcdet.version`, which its setup.py writes."""

__version__ = "0.0.0+unbuilt"
