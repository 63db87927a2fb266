#!/bin/bash
# More seeds for the audit, one to each task of a Slurm array. From the clone's root:
#
#     sbatch --array=20-29 examples/your_seeds.sbatch
#     sbatch --array=20-29 --gpus=1 examples/your_seeds.sbatch --device cuda
#     DESIGN=mnist-factorial sbatch --array=100-123 examples/your_seeds.sbatch
#
# Further arguments go to `audit run`, and replace those below. ARM names another arm,
# and DESIGN a protocol with a design, in which each seed is one row's.
# Submitting it again skips the finished seeds and resumes the others.
#SBATCH --job-name=capsnet-seeds
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

seed="${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=FIRST-LAST}"
export PATH="$PWD/.venv/bin:$PATH"

if [[ -n "${DESIGN:-}" ]]; then
    trial=(--protocol "$DESIGN" --seed "$seed")
else
    trial=(--protocol mnist-discrepancies --arm "${ARM:-reported}" --first-seed "$seed" --trials 1)
fi

# It stops, with a checkpoint, a little before Slurm would stop it.
exec python -m audit run "${trial[@]}" --budget paper --store campaign --jobs 1 --time-limit 11.5h "$@"
