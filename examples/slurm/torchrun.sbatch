#!/bin/bash
# One model on several GPUs. Usage: sbatch --gres=gpu:4 torchrun.sbatch distill [options]
#SBATCH --job-name=tipmi-torchrun
#SBATCH --time=12:00:00
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1

processes=${SLURM_GPUS_ON_NODE:-2}
# torchrun would give each process one thread.
export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK > processes ? SLURM_CPUS_PER_TASK / processes : 1))
exec torchrun --standalone --nproc-per-node "$processes" -m tipmi_cli "$@"
