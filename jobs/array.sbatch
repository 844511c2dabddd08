#!/bin/bash
# One fit per input file, as a job array. The results are written to runs/<the input's name>.
#     sbatch jobs/array.sbatch FIRST.toml SECOND.toml ...
# That job only counts the files and submits the array. To pass options to sbatch, give the array too:
#     sbatch --array=1-2 --time=10 jobs/array.sbatch FIRST.toml SECOND.toml
#SBATCH --job-name=mpidyn-array
#SBATCH --nodes=1
#SBATCH --ntasks=4
#SBATCH --time=1:00:00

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

: "${1:?give one or more input files}"
if [[ -z $SLURM_ARRAY_TASK_ID ]]; then
    sbatch --array="1-$#" --partition="$SLURM_JOB_PARTITION" \
        ${SLURM_JOB_ACCOUNT:+--account="$SLURM_JOB_ACCOUNT"} "$0" "$@"
    exit
fi
run_mpi -n "$SLURM_NTASKS" python -m mpidyn.run "${!SLURM_ARRAY_TASK_ID:?the array is longer than the list of files}"
