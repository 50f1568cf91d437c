# PS-CBM, Table 3: mean accuracy, concepts and CEA over eleven datasets.
# Every row draws on PS-CBM's banks, where the paper's rivals had banks and vocabularies of their own.
version: 1
name: ps-cbm-table-3
encoder: RN50/openai
scorer: ViT-B-16/openai
detector: IDEA-Research/grounding-dino-base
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
  ps-cbm: {preconditioned: false}  # The authors' training, which takes far longer.
  lf-cbm: {activation_threshold: 0.25}
  labo: {}
  dn-cbm: {}
  v2c-cbm: {}
  lm4cv: {}
  res-cbm: {}
  vlg-cbm: {}
  dcbm: {}
trials: 20
pruning: none  # PS-CBM's trials are never pruned, so neither are its rivals'.
seeds: 4
