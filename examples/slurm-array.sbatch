#!/usr/bin/env bash
# Extract in parts, a GPU each. The last part to finish writes the store.
#
#     mintood-extract --download-only                # once, on a node with internet
#     sbatch examples/slurm-array.sbatch CLIPS out.h5 [options of mintood-extract]
#     sbatch --array=3 examples/slurm-array.sbatch CLIPS out.h5      # one part again
#
#SBATCH --job-name=mintood-extract
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Not SLURM_ARRAY_TASK_COUNT, which shrinks when only some parts are submitted again.
PARTS=${PARTS:-8}

# With exec, SLURM's SIGTERM reaches the command, which saves its work.
exec mintood-extract "$@" --part "$SLURM_ARRAY_TASK_ID/$PARTS"
