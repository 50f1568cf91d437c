# docs/results.md has this study's figures, and describes the files that it expects in data/.
name: few-shot
encoder: ViT-B-16/openai
datasets:
  birds50: {source: data/birds50, concepts: data/birds50-bank.json}
methods:
  coat-cbm: {query_dim: 512, cco_weight: 0.5, temperature: 0.02}
  linear-probe: {}
shots: [1, 4]
trials: 8
seeds: 3
