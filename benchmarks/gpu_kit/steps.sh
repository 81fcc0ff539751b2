#!/usr/bin/env bash
# The seeds of paper-size.yaml, and one without the copying drill, arranged for one large GPU and 16 cores.
#
#   python3 gpu-kit.zip bash ../benchmarks/gpu_kit/steps.sh prepare seeds tables
#
# One training leaves such a GPU partly idle, so three run side by side, and each is audited while the next trains.
set -euo pipefail
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1 PYTORCH_ALLOC_CONF=expandable_segments:True
mkdir -p logs

stage() { # the study, the stage and its run
  local started=$SECONDS
  (cd "../$1" && python "pipeline/$2.py" "${@:3}") >"logs/$1-$2-${3:-all}.txt" 2>&1
  echo "$(date +%T) $* took $((SECONDS - started)) s" | tee -a logs/times.txt
}

prepare() {
  cp ../benchmarks/gpu_kit/paper-size.yaml params.yaml
  dvc repro tag >logs/prepare.txt 2>&1
  mkdir -p ../no-drill && cp -rlf data dvc.yaml revisions.json pipeline out ../no-drill
  # The drill's steps go to the first lesson, so that both have as many.
  sed 's/^seeds:.*/seeds: [1]/; s/^  copy:/  no-drill:/; s/copy_warmup: .*/copy_warmup: {steps: 0}/; s/steps: 1100/steps: 1400/' \
    params.yaml >../no-drill/params.yaml
  rm -r ../no-drill/out/cnn/fingerprints && stage no-drill fingerprint &
}

lane() { # the seconds to wait, and then runs
  sleep "$1"
  for run in "${@:2}"; do
    local study=study && [[ $run == no-drill* ]] && study=no-drill
    stage $study train "$run"
    (stage $study audit "$run" && stage $study intervene "$run") &
  done
  wait
}

seeds() {
  lane 0 copy-1 copy-4 copy-7 &
  lane 15 copy-2 copy-5 copy-8 &
  lane 30 no-drill-1 copy-3 copy-6 &
  (until [ "$(grep -c 'study audit' logs/times.txt)" = 8 ]; do sleep 1; done && stage study compare) &
  wait
}

# What goes home: the files of docs/results/findings. The weights and the articles stay.
tables() {
  stage no-drill compare
  python ../benchmarks/findings_publish.py ..
  tar -czf "${OUT:-.}/tables.tar.gz" -C .. docs
}

for step in "$@"; do "$step"; done
