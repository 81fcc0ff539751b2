#!/usr/bin/env bash
# The runs behind docs/findings.md. Finished ones are kept, so it goes on where it stopped.
#
#   benchmarks/findings_runs.sh CORPUS OUT [pretrained|seeds]
#   python benchmarks/findings.py OUT
set -euo pipefail
corpus=$(realpath "${1:?Give the folder of the CNN corpus}")
mkdir -p "${2:?Give a folder for the results}" && cd "$2"

audit() {
  test -e "$1/report.html" ||
    headwise audit "$2" "$corpus" --limit 40 --summaries references --taggers light --use-weighted --rank --out "$1" >"$1.txt"
}

if [ "${3:-pretrained}" = pretrained ]; then
  audit smollm2 HuggingFaceTB/SmolLM2-135M-Instruct
  audit t5-small google-t5/t5-small
  audit bart-large-cnn facebook/bart-large-cnn
  headwise compare t5-small bart-large-cnn smollm2 --out comparison >comparison.txt
fi

if [ "${3:-seeds}" = seeds ]; then
  test -e study || (headwise init study && cd study && headwise import "$corpus" && headwise use seeds)
  cd study && dvc repro
fi
