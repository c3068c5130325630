"""The compiled modules of zhulf0804/PointPillars, taken from an early mmdetection3d."""
