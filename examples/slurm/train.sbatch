#!/bin/bash
# Usage: sbatch train.sbatch distill|mbm|baseline METHOD [options]
#SBATCH --job-name=tipmi-train
#SBATCH --time=12:00:00
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Shortly before the time limit, have tipmi save its state, and go back in the queue to resume from it.
requeue() {
    kill -USR1 "$training"
    wait "$training"
    scontrol requeue "$SLURM_JOB_ID"
}
trap requeue USR1

tipmi "$@" &
training=$!
wait "$training"
