#!/bin/bash
# Records each task of a job, then gives one report on them all:
#
#   sbatch --gpus-per-node=1 examples/slurm.sbatch examples/lightning_archive.py
#
# The arguments are those of `whyidle run`. Submit from a folder that all nodes share.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=30
# Two minutes before the limit, stop the tasks but not this script, so that there is time for the report.
#SBATCH --signal=TERM@120

export RUNS="$PWD/whyidle-$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}" # a requeued job keeps its id
export MASTER_ADDR="${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}"
export MASTER_PORT="${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}"

# In single quotes, so that each task expands its own number.
srun --label bash -c '
    export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS
    exec whyidle run --out "$RUNS/task-$SLURM_PROCID" "$@"' task "$@"
status=$?

whyidle analyze "$RUNS" --json "$RUNS.json"
exit $status
