#!/bin/bash
# More seeds for the audit, one to each task of a Slurm array. From the clone's root:
#
#     sbatch --array=20-29 examples/your_seeds.sbatch
#     sbatch --array=20-29 --gpus=1 examples/your_seeds.sbatch --device cuda
#
# Further arguments go to `audit run`, and replace those below. ARM names another arm.
# Submitting it again skips the finished seeds and resumes the others.
#SBATCH --job-name=capsnet-seeds
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

seed="${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=FIRST-LAST}"
export PATH="$PWD/.venv/bin:$PATH"

# It stops, with a checkpoint, a little before Slurm would stop it.
exec python -m audit run --protocol mnist-discrepancies --budget paper --arm "${ARM:-reported}" \
    --first-seed "$seed" --trials 1 --store campaign --jobs 1 --time-limit 11.5h "$@"
