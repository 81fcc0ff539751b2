#!/usr/bin/env bash
# The study of paper-size.yaml, arranged for one large GPU and 16 cores.
#
#   python3 gpu-kit.zip bash ../benchmarks/gpu_kit/steps.sh
#
# One seed leaves such a GPU partly idle, so both run side by side. An audit beside a training is several times slower.
set -euo pipefail
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1 PYTORCH_ALLOC_CONF=expandable_segments:True
mkdir -p logs

step() { # a name, and a command in which {} stands for each seed's run
  local started=$SECONDS
  printf '%s\n' $runs | xargs -P0 -I{} sh -c "$2 >logs/$1-{}.txt 2>&1"
  echo "$1 took $((SECONDS - started)) s, until $SECONDS" | tee -a logs/times.txt
}

cp ../benchmarks/gpu_kit/paper-size.yaml params.yaml
dvc repro tag >logs/prepare.txt 2>&1
runs=$(python -c 'from headwise.study.runs import Study; print(*(run.name for run in Study().runs))')
step train 'python pipeline/train.py {}'
step audit 'python pipeline/audit.py {}'
python pipeline/compare.py >logs/compare.txt 2>&1 &
compared=$!
step intervene 'python pipeline/intervene.py {}'
wait $compared

# What goes home is the files of docs/results/findings. The weights and the articles stay.
python ../benchmarks/findings_publish.py out/cnn
tar -czf "${OUT:-.}/tables.tar.gz" -C .. docs
