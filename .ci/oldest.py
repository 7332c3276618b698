"""Prints pip constraints that hold each user-facing dependency to its lowest allowed release."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [names for extra, names in project["optional-dependencies"].items() if extra not in ("dev", "bench")]
floors = {}
for requirement in (name for names in [project["dependencies"], *extras] for name in names):
    if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        floors[found[1]] = found[2]
print("\n".join(f"{name}=={version}" for name, version in floors.items() if name not in sys.argv[1:]))
