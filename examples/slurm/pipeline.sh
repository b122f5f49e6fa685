#!/bin/bash
# Chains the jobs beside this file: prepare, then five teacher folds and the student, an L2 baseline, and evaluate.
# Usage: pipeline.sh WORK SOURCE [options of `tipmi prepare SOURCE`]
# sbatch takes the site's settings from the environment: SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_GRES=gpu:1.
set -euo pipefail
here=$(dirname "$0")
export TIPMI_WORK=$1
shift

# Run from inside a job, this script must not hand that job's resources down to the new ones.
for name in "${!SLURM_@}" "${!SLURMD_@}" "${!SRUN_@}" CUDA_VISIBLE_DEVICES; do
    [[ $name =~ ^SLURM_(CONF|CLUSTERS|JWT) ]] || unset "$name"
done

# A failure cancels what depends on it, instead of leaving it in the queue.
submit() { sbatch --parsable --kill-on-invalid-dep=yes "$@" | cut -d';' -f1; }

prepared=$(submit "$here/prepare.sbatch" "$@")
taught=$(submit --dependency="afterok:$prepared" "$here/teach.sbatch")
student=$(submit --dependency="afterok:$taught" "$here/train.sbatch" distill)
baseline=$(submit --dependency="afterok:$prepared" "$here/train.sbatch" baseline l2)
submit --dependency="afterok:$student:$baseline" "$here/evaluate.sbatch"
