#!/bin/bash
# One model on several GPUs. Usage: sbatch --gres=gpu:4 torchrun.sbatch distill [options]
#SBATCH --job-name=tipmi-torchrun
#SBATCH --time=12:00:00
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1

exec torchrun --standalone --nproc-per-node "${SLURM_GPUS_ON_NODE:-2}" -m tipmi_cli "$@"
