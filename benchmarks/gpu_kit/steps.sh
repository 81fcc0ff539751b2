#!/usr/bin/env bash
# The study of the profile `cnn`, arranged for one large GPU and 16 cores. Each step resumes.
#
#   python3 gpu-kit.zip bash ../benchmarks/gpu_kit/steps.sh STEP...
#
# DVC runs one stage at a time, and one small model leaves such a GPU mostly idle. So the seeds' stages run side by side.
set -euo pipefail
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
mkdir -p logs
seeds() { python -c 'from headwise.study.runs import Study; print(*(run.name for run in Study().runs), sep="\n")'; }
each_seed() { seeds | xargs -P0 -I{} sh -c "$2 >logs/$1-{}.txt 2>&1"; }
stage() { each_seed "$1" "dvc --wait-for-lock repro --single-item $1@{}"; }

prepare() { dvc repro tag >logs/prepare.txt 2>&1; }
benchmark() { python ../benchmarks/gpu.py --skip-tests >logs/benchmark.txt 2>&1; }
compiled() { python ../benchmarks/gpu.py --skip-tests --compile >logs/compiled.txt 2>&1; }
tests() { python ../benchmarks/gpu.py --skip-benchmark >logs/tests.txt 2>&1; }
sweep() { seq 8 | xargs -P0 -I{} sh -c 'headwise sweep sweeps/cnn.yaml >logs/sweep-{}.txt 2>&1'; }
train() { stage train; }
audit() { stage audit; }
# One article at a time is as quick on a core, so these leave the GPU to the audits.
rank() { CUDA_VISIBLE_DEVICES='' each_seed rank 'headwise rank out/cnn/models/{} data/test.jsonl --out out/cnn/rankings/{}'; }
intervene() { stage intervene; }
compare() { dvc --wait-for-lock repro --single-item compare >logs/compare.txt 2>&1; }
report() { dvc repro >logs/report.txt 2>&1; }

paper_size() {
  if [ ! -d ../paper-size ]; then
    mkdir -p ../paper-size/out/cnn
    cp -rl data dvc.yaml revisions.json pipeline ../paper-size && cp -rl out/cnn/splits out/cnn/tags ../paper-size/out/cnn
    cp ../benchmarks/gpu_kit/paper-size.yaml ../paper-size/params.yaml
  fi
  (cd ../paper-size && python pipeline/fingerprint.py && python pipeline/train.py copy-1 &&
    python pipeline/audit.py copy-1) >logs/paper-size.txt 2>&1
}

# What goes home: the logs, and the tables. The weights and the articles stay.
tables() {
  (cd .. && find study/logs study/params.yaml ./*/out -type f -size -4M -not -path '*/.*/*' \
    \( -name '*.csv' -o -name 'run.json' -o -name 'training.json' -o -name 'metrics.json' -o -name '*.yaml' \
    -o -name '*.txt' -o -name 'figure?-*.svg' -o -name '*.tex' \) -print0 | tar -czf "${OUT:-.}/tables.tar.gz" --null -T -)
}

for step in "$@"; do
  started=$SECONDS
  "$step"
  echo "$(date +%T) $step took $((SECONDS - started)) s" | tee -a logs/times.txt
done
