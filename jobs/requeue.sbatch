#!/bin/bash
# A fit that checkpoints before each time limit and requeues itself, until it finishes.
#     sbatch jobs/requeue.sbatch INPUT.toml [options of mpidyn.run]
#SBATCH --job-name=mpidyn-requeue
#SBATCH --ntasks=16
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# On USR1, TERM or INT, run_mpi sends USR1 to mpirun until it exits: mpirun can lose a signal while
# it starts, and Open MPI's kills its ranks on TERM before they have written a checkpoint.
signal=0 terminated=0
trap 'signal=USR1' USR1
trap 'signal=USR1; terminated=1' TERM INT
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

restarts=${SLURM_RESTART_COUNT:-0}
options=()
for option in "$@"; do  # --fresh applies only to the first start
    [[ $option = --fresh && $restarts -gt 0 ]] || options+=("$option")
done

run_mpi -n "$SLURM_NTASKS" python -m mpidyn.run "${options[@]}"
status=$?

# Only 75 means "stopped early": 0, 3 and 4 are finished fits, and an error must not loop.
# scancel sends TERM, and a cancelled job must not be requeued.
if [[ $status -eq 75 && $terminated -eq 0 && $restarts -lt 100 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
