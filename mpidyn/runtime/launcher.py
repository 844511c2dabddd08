"""Read the process count and the rank from the MPI launcher's environment variables."""

import os

# `mpirun` may run inside an `srun` step, so SLURM's variables come last.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def get_launcher_size_and_rank() -> tuple[int, int]:
    """Return (1, 0) if there is no launcher."""
    for size_variable, rank_variable in _LAUNCHERS:
        # A shell from `srun --pty` inherits the task count of its step, but runs one process.
        is_interactive = size_variable.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ
        if size_variable in os.environ and not is_interactive:
            return int(os.environ[size_variable]), int(os.environ.get(rank_variable, 0))
    return 1, 0
