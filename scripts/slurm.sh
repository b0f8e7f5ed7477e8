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

# torchrun, except that it passes a request to stop on to its workers and then waits for them. Left to itself, it
# would kill them after 30 seconds, which is too short to save a large model.
patient_torchrun='
import signal, sys
import psutil
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main

def pass_on(number, frame):
    workers = psutil.Process().children()
    if not workers:
        sys.exit(128 + number)
    for worker in workers:
        worker.send_signal(number)

signal.signal(signal.SIGTERM, pass_on)
signal.signal(signal.SIGUSR1, pass_on)
try:
    main(["--signals-to-handle=SIGINT", *sys.argv[1:]])
except ChildFailedError as error:  # the worker has said why
    sys.exit(abs(error.get_first_failure()[1].exitcode))
'

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --kill-on-bad-exit=0 python -c "$patient_torchrun" \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
    -m nmt "$@" &
step=$!

# Ten minutes before the limit, Slurm warns this script alone.
out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step"' USR1
wait "$step"
status=$?
if $out_of_time; then
    wait "$step"  # the signal ended the first wait; the processes are saving now
    status=$?
fi

# Pre-emption with a GraceTime signals the step alone, and Slurm does not requeue a job that ends within that time.
preempted() { [[ $(scontrol show job "$SLURM_JOB_ID") =~ PreemptTime=[0-9] ]]; }

if ((status != 0)) && { $out_of_time || preempted; }; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
