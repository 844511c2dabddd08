"""Draw disc mocks through clumpy dust at Bayestar's resolution, and fit them with the compact map.

The same mocks are also fitted with the source map, which isolates the error of compaction, and with
a coarse map, which shows that the criterion can fail. The maps need 3 GB of disk.

The same command resumes the batches. The exit status is 1 if any criterion fails.
"""

from pathlib import Path

import h5py
import healpy
import numpy as np
from calibrate_disc import build_disc_batch, evaluate_recovery, parse_disc_arguments
from studies import Criteria, Recoveries, run_study

from mpidyn.astro.distance_modulus import modulus_to_distance
from mpidyn.astro.frames import convert_to_equatorial
from mpidyn.cli.prepare import run_prepare_command
from mpidyn.numerics.arrays import Array
from mpidyn.selection.dust.toy_model import compute_toy_extinction

MODULI = np.linspace(4, 18.875, 120)
PATCH_NSIDE, SMOOTH_NSIDE = 16, 64  # of the patches generated at once, and of the smooth disc
BINS_PER_SHELL = 4  # distance bins that share one cloud
LOG_SCATTER = 0.35  # the scatter in ln(density) that each doubling of nside adds
MAP_OPTIONS = {
    "source": ["--latitudes", "90", "--step", "0.125"],
    "compact": [],
    "coarse": ["--nside", "16", "--step", "1"],
}
MAX_SHIFT = 0.5  # in sigmas, between the fits of the same mocks with two maps
PIXEL_INFO = [
    ("nside", "u4"),
    ("healpix_index", "u8"),
    ("converged", "u1"),
    ("DM_reliable_min", "f4"),
    ("DM_reliable_max", "f4"),
]


def draw_patch_reddening(patch: int, nside: int, rng: np.random.Generator) -> Array:
    """Return the toy model's reddening, concentrated in thin clouds, lognormal on every scale."""
    block_count, shell_count = (SMOOTH_NSIDE // PATCH_NSIDE) ** 2, len(MODULI) // BINS_PER_SHELL
    blocks = patch * block_count + np.arange(block_count)[:, None]
    colatitude, l = healpy.pix2ang(SMOOTH_NSIDE, blocks, nest=True)
    distances = modulus_to_distance(MODULI[BINS_PER_SHELL - 1 :: BINS_PER_SHELL])
    smooth = compute_toy_extinction(l, np.pi / 2 - colatitude, distances) / 2.7
    cloud_bins = rng.integers(BINS_PER_SHELL, size=(block_count, shell_count))
    clouds = np.diff(smooth, prepend=0)[..., None] * np.eye(BINS_PER_SHELL)[cloud_bins]
    contrast = rng.lognormal(-(LOG_SCATTER**2) / 2, LOG_SCATTER, (1, shell_count))
    while len(contrast) < (nside // PATCH_NSIDE) ** 2:
        contrast = np.repeat(contrast, 4, axis=0)
        contrast *= rng.lognormal(-(LOG_SCATTER**2) / 2, LOG_SCATTER, contrast.shape)
    increments = clouds[:, None] * contrast.reshape(block_count, -1, shell_count, 1)
    return increments.reshape(-1, len(MODULI)).cumsum(axis=1)


def write_bayestar(path: Path) -> None:
    """Write a map with the layout, footprint, resolution and approximate size of Bayestar2019."""
    colatitude, l = healpy.pix2ang(PATCH_NSIDE, np.arange(12 * PATCH_NSIDE**2), nest=True)
    b = np.pi / 2 - colatitude
    patches = np.flatnonzero(convert_to_equatorial(l, b)[1] > np.radians(-30))
    nsides = 1024 >> np.searchsorted(np.radians([20, 40]), abs(b[patches]))
    sizes = (nsides // PATCH_NSIDE) ** 2
    info = np.ones(sizes.sum(), PIXEL_INFO)
    info["DM_reliable_max"] = MODULI[-1]
    rng = np.random.default_rng(1)
    with h5py.File(path, "w") as file:
        best_fit = file.create_dataset("best_fit", (len(info), len(MODULI)), "f4")
        for patch, nside, size, stop in zip(patches, nsides, sizes, sizes.cumsum(), strict=True):
            rows = slice(stop - size, stop)
            info["nside"][rows], info["healpix_index"][rows] = nside, patch * size + np.arange(size)
            best_fit[rows] = draw_patch_reddening(int(patch), nside, rng)
        file["pixel_info"] = info
        file["pixel_info"].attrs["DM_bin_edges"] = MODULI


def write_missing_maps(directory: Path) -> None:
    if missing := [name for name in MAP_OPTIONS if not (directory / f"{name}.h5").exists()]:
        directory.mkdir(parents=True, exist_ok=True)
        write_bayestar(bayestar := directory / "bayestar.h5")
        for name in missing:
            output = ["--output", str(directory / f"{name}.h5"), "--overwrite"]
            run_prepare_command(["dust", str(bayestar), *MAP_OPTIONS[name], *output])
        bayestar.unlink()


def evaluate_criteria(recoveries: Recoveries) -> Criteria:
    """The fits of one mock share its noise, so their difference is more precise than each bias."""

    def compute_max_shift(name: str) -> float:
        source, rows = recoveries["source"].statistics, recoveries[name].statistics
        return max(abs(row.mean - source[key].mean) / row.error for key, row in rows.items())

    compact, coarse = compute_max_shift("compact"), compute_max_shift("coarse")
    return {
        **evaluate_recovery(recoveries, "source"),
        **evaluate_recovery(recoveries, "compact"),
        f"compact: {compact:.2f} sigma from source, expected < {MAX_SHIFT}": compact < MAX_SHIFT,
        f"coarse: {coarse:.2f} sigma from source, expected > {MAX_SHIFT}": coarse > MAX_SHIFT,
    }


def main() -> None:
    arguments = parse_disc_arguments(__doc__, "mocks/clumpy-dust", 10)
    directory, batches = arguments.output.resolve(), {}
    for name in MAP_OPTIONS:
        changes = {"dust.kind": "map", "dust.path": directory / "source.h5"}
        changes["mock.fit.dust.path"] = str(directory / f"{name}.h5")
        batches[name] = build_disc_batch(arguments, "disc-mock.toml", changes)
    run_study(arguments, batches, evaluate_criteria, lambda: write_missing_maps(directory))


if __name__ == "__main__":
    main()
