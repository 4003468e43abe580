"""The checkout, and the build folder that is under test."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TENSORPLUG_BUILD", ROOT / "build")).absolute()
