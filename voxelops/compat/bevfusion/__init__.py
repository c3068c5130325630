"""The compiled modules of MIT's BEVFusion, and of its port in mmdetection3d's `projects/`."""
