# docs/results.md has this study's figures. It needs the publisher's CUB_200_2011 in data/.
# A fit on all patches takes about 90 minutes on one core.
name: cub
encoder: ViT-B-16/openai
datasets:
  cub200: {source: data/CUB_200_2011}
methods:
  coat-cbm: {}
  coat-7: {method: coat-cbm, patch_grid: 7}
  coat-adapter: {method: coat-cbm, module: adapter, whitening: 0.003}
  ps-cbm: {preconditioned: false}
  hybrid-cbm: {}
  labo: {}
  lf-cbm: {}
  res-cbm: {}
  pcbm: {}
  linear-probe: {}
metrics: [concept_precision]
trials: 1
seeds: 1
