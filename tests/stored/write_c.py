"""`python -m tests.stored.write_c v2` stores what the C header promises, for later ones to keep."""

import argparse
import json

from build_tools.library import header
from tests.stored.releases import HERE
from tests.support.c_library import described

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.stored.write_c", description=__doc__)
    parser.add_argument("name", help="a new one, since a release's files never change")
    path = HERE / "c" / f"{parser.parse_args().name}.json"
    if path.exists():
        parser.error(f"{path} exists")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(described(header()), indent=1) + "\n")
