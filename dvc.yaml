# The study. Its settings are in params.yaml, and every output goes under out/<profile>/.
stages:
  fingerprint:
    desc: Check the settings, and list the modules and named files that each stage depends on.
    cmd: python pipeline/fingerprint.py
    always_changed: true
    deps: [data]
    outs:
      - out/${profile}/fingerprints: {cache: false}

  prepare:
    cmd: python pipeline/prepare.py
    deps:
      - data
      - out/${profile}/fingerprints/prepare.txt
    outs:
      - out/${profile}/splits

  train-tagger:
    cmd: python pipeline/train_taggers.py
    deps:
      - out/${profile}/fingerprints/train_taggers.txt
      - out/${profile}/splits/splits.json
    params: [tagging]
    outs:
      - out/${profile}/taggers

  tag:
    cmd: python pipeline/tag.py
    deps:
      - out/${profile}/fingerprints/tag.txt
      - out/${profile}/splits
      - out/${profile}/taggers
    params: [corpus, tagging]
    outs:
      - out/${profile}/tags

  train:
    matrix:
      model: ${models}
      seed: ${seeds}
    cmd: python pipeline/train.py ${item.model}-${item.seed}
    deps:
      - out/${profile}/fingerprints/train.txt
      - out/${profile}/splits
      - out/${profile}/fingerprints/models/${item.model}.txt
      - out/${profile}/taggers/ready.txt
    params: [corpus.max_words, "models.${item.model}.training"]
    outs:
      - out/${profile}/models/${item.model}-${item.seed}

  audit:
    matrix:
      model: ${models}
      seed: ${seeds}
    cmd: python pipeline/audit.py ${item.model}-${item.seed}
    deps:
      - out/${profile}/fingerprints/audit.txt
      - out/${profile}/fingerprints/running/${item.model}.txt
      - out/${profile}/splits
      - out/${profile}/tags
      - out/${profile}/models/${item.model}-${item.seed}
    params: [corpus, analysis, "models.${item.model}.decoding"]
    outs:
      - out/${profile}/audits/${item.model}-${item.seed}

  audit-pretrained:
    foreach: ${pretrained}
    do:
      cmd: python pipeline/audit.py ${key}
      deps:
        - out/${profile}/fingerprints/audit.txt
        - out/${profile}/fingerprints/pretrained/${key}.txt
        - out/${profile}/splits
        - out/${profile}/tags
      params: [corpus, analysis, "pretrained.${key}"]
      outs:
        - out/${profile}/audits/${key}

  intervene:
    matrix:
      model: ${models}
      seed: ${seeds}
    cmd: python pipeline/intervene.py ${item.model}-${item.seed}
    deps:
      - out/${profile}/fingerprints/intervene.txt
      - out/${profile}/fingerprints/interventions/${item.model}.txt
      - out/${profile}/splits
      - out/${profile}/tags
      - out/${profile}/models/${item.model}-${item.seed}
      - out/${profile}/audits/${item.model}-${item.seed}/heads.csv
    params: [corpus, "models.${item.model}.decoding"]
    outs:
      - out/${profile}/interventions/${item.model}-${item.seed}

  intervene-pretrained:
    foreach: ${pretrained}
    do:
      cmd: python pipeline/intervene.py ${key}
      deps:
        - out/${profile}/fingerprints/intervene.txt
        - out/${profile}/fingerprints/interventions/${key}.txt
        - out/${profile}/fingerprints/pretrained/${key}.txt
        - out/${profile}/splits
        - out/${profile}/tags
        - out/${profile}/audits/${key}/heads.csv
      params: [corpus, "pretrained.${key}"]
      outs:
        - out/${profile}/interventions/${key}

  timeline:
    desc: Audit the checkpoints that training kept. It leaves at once if no model sets keep_every.
    cmd: python pipeline/timeline.py
    deps:
      - out/${profile}/fingerprints/timeline.txt
      - out/${profile}/splits
      - out/${profile}/tags
      - out/${profile}/models
    params: [seeds, corpus, analysis]
    outs:
      - out/${profile}/timelines

  check-summaries:
    desc: Look for unsupported words, and explain summaries. It leaves at once without faithfulness or explain settings.
    cmd: python pipeline/check_summaries.py
    deps:
      - out/${profile}/fingerprints/check_summaries.txt
      - out/${profile}/splits
      - out/${profile}/audits
    params: [seeds, models, pretrained]
    outs:
      - out/${profile}/faithfulness
      - out/${profile}/explanations

  compare:
    cmd: python pipeline/compare.py
    deps:
      - out/${profile}/fingerprints/compare.txt
      - out/${profile}/audits
    params: [seeds, models, pretrained]
    outs:
      - out/${profile}/comparison

  report:
    cmd: python pipeline/report.py
    deps:
      - out/${profile}/fingerprints/report.txt
      - out/${profile}/splits
      - out/${profile}/tags
      - out/${profile}/audits
      - out/${profile}/interventions
      - out/${profile}/timelines
      - out/${profile}/faithfulness
      - out/${profile}/explanations
      - out/${profile}/comparison
    params: [seeds, models, pretrained]
    outs:
      - out/${profile}/report.html
      - out/${profile}/results.csv
      - out/${profile}/validation
      - out/${profile}/plots: {cache: false}
    metrics:
      - out/${profile}/metrics: {cache: false}

  track:
    desc: Mirror the runs in MLflow. It leaves at once when the store is current.
    cmd: python pipeline/track.py
    always_changed: true
    deps:
      - out/${profile}/metrics

plots:
  - out/${profile}/plots/loss.csv:
      template: pipeline/plots/lines.json
      title: Loss per token
      x: step
      y: loss
  - out/${profile}/plots/heads.csv:
      template: pipeline/plots/points.json
      title: Each head's excess over its null
      x: pos_kl_excess
      y: nep_excess
  - out/${profile}/plots/reliance.csv:
      template: pipeline/plots/lines.json
      title: How far the predictions move without a head, from the most needed to the least
      x: place
      y: kl
