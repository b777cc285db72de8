#!/bin/bash
# Trains only on nodes that pass the gate. Otherwise it submits itself again without the bad ones.
#   sbatch train.sbatch train.py --epochs 3
# Put Slurm's options here and not on the command line, so that the next try has them too.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

most_tries=3
try=${GATE_TRY:-1}
out=gate-$SLURM_JOB_ID

if ! srun --kill-on-bad-exit=0 --wait=0 meshproof gate --out "$out"; then
  mapfile -t bad <"$out/bad-nodes.txt"
  # If every node is bad, the cause is more likely the software, and other nodes would not help.
  if ((${#bad[@]} > 0 && ${#bad[@]} < SLURM_JOB_NUM_NODES && try < most_tries)); then
    earlier=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%x)
    exclude=$(IFS=, && echo "${bad[*]}${earlier:+,$earlier}")
    echo "Trying again without $exclude"
    GATE_TRY=$((try + 1)) sbatch --exclude="$exclude" "$0" "$@"
  fi
  exit 1
fi

srun torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
  --rdzv-backend=c10d --rdzv-endpoint="$(hostname):29500" --rdzv-id="$SLURM_JOB_ID" "$@"
