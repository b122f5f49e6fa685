#!/bin/bash
# Usage: sbatch prepare.sbatch SOURCE [options]
# Sized for the paper's summarizer, whose 7 billion weights take 27 GB in float32. Give it a GPU too:
#   sbatch --gres=gpu:1 prepare.sbatch food --reviews Reviews.csv --summarizer MODEL
# Summaries are cached as they are written, so a job that runs out of time goes on when it is submitted again.
#SBATCH --job-name=tipmi-prepare
#SBATCH --time=24:00:00
#SBATCH --cpus-per-task=4
#SBATCH --mem=36G
#SBATCH --requeue
#SBATCH --open-mode=append

exec tipmi prepare "$@"
