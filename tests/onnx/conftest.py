import importlib.util

# A GPU machine without a network may lack it.
collect_ignore_glob = [] if importlib.util.find_spec("onnxruntime") else ["test_*.py"]
