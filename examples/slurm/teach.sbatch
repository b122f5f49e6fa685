#!/bin/bash
# One array task for each fold, all in one workspace. Usage: sbatch teach.sbatch [options]
#SBATCH --job-name=tipmi-teach
#SBATCH --time=12:00:00
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --array=0-4

exec tipmi teach --folds 5 --fold "$SLURM_ARRAY_TASK_ID" "$@"
