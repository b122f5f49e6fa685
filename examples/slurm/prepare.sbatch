#!/bin/bash
# Usage: sbatch prepare.sbatch SOURCE [options]
#SBATCH --job-name=tipmi-prepare
#SBATCH --time=04:00:00
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append

exec tipmi prepare "$@"
