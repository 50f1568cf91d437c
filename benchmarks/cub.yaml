# docs/results.md has this study's figures. It needs the publisher's CUB_200_2011 in data/.
# Patches are averaged to 7 × 7, since a fit on all of them takes hours on a CPU.
name: cub
encoder: ViT-B-16/openai
datasets:
  cub200: {source: data/CUB_200_2011}
methods:
  coat-cbm: {patch_grid: 7}
  coat-adapter: {method: coat-cbm, module: adapter}
  ps-cbm: {}
  hybrid-cbm: {}
  labo: {}
  lf-cbm: {}
  res-cbm: {}
  pcbm: {}
  linear-probe: {}
metrics: [concept_precision]
trials: 1
seeds: 1
