"""Prints the tests' requirements, with each user-facing one at its lowest allowed release.

With --models it prints only the libraries whose models get proofs. Other arguments name packages to leave at
any allowed release.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = {line for extra in extras.keys() - {"dev", "bench"} for line in extras[extra]}
for line in [*project["dependencies"], *extras["dev"]]:
    name = re.split(r"[^\w-]", line)[0]
    if "--models" in sys.argv and line not in extras["models"] and name != "scikit-learn":
        continue
    is_pinned = name not in sys.argv[1:] and (line in for_users or line in project["dependencies"])
    if name != "datasets":  # No release of it goes with both the oldest pyarrow and the oldest transformers.
        print(line.replace(">=", "==") if is_pinned else line)
