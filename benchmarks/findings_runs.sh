#!/usr/bin/env bash
# The runs behind docs/findings.md. Finished ones are kept, so it goes on where it stopped.
#
#   benchmarks/findings_runs.sh CORPUS OUT [pretrained|seeds]
#   python benchmarks/findings.py OUT
set -euo pipefail
corpus=$(realpath "${1:?Give the folder of the CNN corpus}")
mkdir -p "${2:?Give a folder for the results}/ranked" && cd "$2"

audit() { # the folder, the model and the number of articles
  test -e "$1/report.html" ||
    headwise audit "$2" "$corpus" --limit "$3" --summaries references --taggers light --rank --out "$1" >"$1.txt"
}

study() { # the folder, and an edit of the cnn profile
  test -e "$1" || (headwise init "$1" && cd "$1" && headwise import "$corpus" && headwise use cnn && sed -i "$2" params.yaml)
  (cd "$1" && dvc repro)
  for model in "$1"/out/cnn/models/*; do audit "ranked/$(basename "$model")" "$model" 100; done
}

if [ "${3:-pretrained}" = pretrained ]; then
  audit smollm2 HuggingFaceTB/SmolLM2-135M-Instruct 40
  audit t5-small google-t5/t5-small 40
  audit bart-large-cnn facebook/bart-large-cnn 40
  headwise compare t5-small bart-large-cnn smollm2 --out comparison >comparison.txt
fi

if [ "${3:-seeds}" = seeds ]; then
  study seeds ''
  study no-drill 's/^seeds:.*/seeds: [1]/; s/^  copy:/  no-drill:/; s/copy_warmup: .*/copy_warmup: {steps: 0}/'
fi
