#!/bin/bash
# Usage: sbatch evaluate.sbatch [RUN...] [options]
#SBATCH --job-name=tipmi-evaluate
#SBATCH --time=01:00:00
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append

exec tipmi evaluate "$@"
