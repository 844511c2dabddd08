#!/bin/bash
# A one-minute check that MPI spans two nodes, and that both can write one file in this directory.
# Given an input file, it checks that too.
#     sbatch jobs/mpi-check.sbatch [INPUT.toml]
#SBATCH --job-name=mpidyn-mpi-check
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=1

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

run_mpi -n 4 python -m mpidyn.parallel.check || exit
[[ $# -eq 0 ]] || run_mpi -n 4 python -m mpidyn.run --check "$@"
