# Both methods, searched over all twelve datasets with the same encoder, splits and budget.
# ImageNet's tokens take about 700 GB.
version: 1
name: joint-search
encoder: ViT-L-14/openai
scorer: ViT-B-16/openai
datasets:
  aircraft: {}
  cifar10: {}
  cifar100: {}
  cub200: {}
  dtd: {}
  flowers102: {}
  food101: {}
  ham10000: {}
  imagenet: {}
  resisc45: {}
  skin40: {}
  ucf101: {}
methods:
  ps-cbm: {}
  coat-cbm: {}
  linear-probe: {}
  zero-shot: {}
metrics: [nec, concept_precision]
trials: 20
seeds: 4
