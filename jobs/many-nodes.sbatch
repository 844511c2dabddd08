#!/bin/bash
# A fit on 256 ranks, on as many nodes as required. Run mpi-check.sbatch first.
# `python -m mpidyn.run INPUT.toml --check` gives the memory; the root rank needs the most.
#     sbatch jobs/many-nodes.sbatch INPUT.toml [options of mpidyn.run]
#SBATCH --job-name=mpidyn-many-nodes
#SBATCH --ntasks=256
#SBATCH --mem-per-cpu=1G
#SBATCH --time=4:00:00

# On USR1, TERM or INT, run_mpi sends USR1 to mpirun until it exits: mpirun can lose a signal while
# it starts, and Open MPI's kills its ranks on TERM before they have written a checkpoint.
signal=0
trap 'signal=USR1' USR1
trap 'signal=USR1' TERM INT
run_mpi() {
    mpirun "$@" &
    while kill -s $signal $! 2>/dev/null; do sleep 0.5; done
    wait $!
    local status=$?
    # Statuses up to 4 are mpidyn's own. Others mean that the signal arrived before Python started.
    [[ $signal = USR1 && $status -gt 4 ]] && return 75
    return $status
}

# On a cluster's own MPI, load its module here. Without a .venv, the active environment is used.
export PATH=$PWD/.venv/bin:$PATH

run_mpi -n "$SLURM_NTASKS" python -m mpidyn.run "$@"
