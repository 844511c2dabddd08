"""True parameters that mpidyn was not tuned on: one set per seed, within 20% of an example's."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np


def draw_held_out_truth(example_path: Path, seed: int) -> dict[str, Any]:
    """Return the changes to the example's settings."""
    rng, changes = np.random.default_rng(seed), {"seed": seed}
    for name, value in tomllib.loads(example_path.read_text())["truth"].items():
        factor = rng.uniform(0.8, 1.0 if name.startswith("beta") else 1.2)  # beta is at most 1
        changes[f"truth.{name}"] = value + np.log(factor) if "ln_" in name else value * factor
    return changes
