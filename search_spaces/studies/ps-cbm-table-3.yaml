# PS-CBM, Table 3: mean accuracy, concepts and CEA over eleven datasets.
version: 1
name: ps-cbm-table-3
encoder: RN50/openai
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
  ucf101: {}
methods:
  ps-cbm: {}
trials: 20
seeds: 4
