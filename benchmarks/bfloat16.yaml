# What bfloat16 does to accuracy. Run it in two new homes, once with --set resources.encode_bfloat16=true.
# For the figure with RN50, add --set encoder=RN50/openai to both runs.
name: bfloat16
encoder: ViT-B-16/openai
datasets:
  birds50: {source: data/birds50, concepts: data/birds50-bank.json}
methods:
  linear-probe: {}
  zero-shot: {}
  ps-cbm: {}
  coat-cbm: {patch_grid: 4, bfloat16: {each: [false, true]}}
trials: 1
seeds: 3
