#!/usr/bin/env bash
# A run on several nodes that saves and queues itself again when its time is up or it is pre-empted.
#
#   sbatch scripts/slurm.sh pretrain configs/pretrain.yaml train.steps=500000
#
# Activate the environment first, keep data and output on a shared disk, and override the sizes on sbatch's line.
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@600
set -uo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --kill-on-bad-exit=0 torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
    --signals-to-handle SIGTERM,SIGINT,SIGUSR1 --shutdown-timeout 540 -m nmt "$@" &
step=$!

# Ten minutes before the limit, Slurm warns this script alone. A pre-empted job is requeued by Slurm itself.
out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step"' USR1
wait "$step"
status=$?
if $out_of_time; then
    wait "$step"  # the signal ended the first wait; the processes are saving now
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
