# docs/results.md has this study's figures, and describes the files that it expects in data/.
name: controls
encoder: ViT-B-16/openai
datasets:
  birds50: {source: data/birds50, concepts: data/birds50-bank.json}
methods:
  ps-cbm: {control: {each: [none, shuffled, random-words]}}
  linear-probe: {}
metrics: [clip_score, concept_precision]
trials: 1
seeds: 2
