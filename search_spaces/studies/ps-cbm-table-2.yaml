# PS-CBM, Table 2: accuracy and CEA on eleven datasets.
# The paper's probe reads the projected features and PS-CBM those before the projection, so there is a probe on each.
# Every row draws on PS-CBM's banks, where the paper's rivals had banks and vocabularies of their own.
version: 1
name: ps-cbm-table-2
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
  labo: {coverage_weight: 1}  # It has no effect: these banks are kept whole.
  dn-cbm: {}
  v2c-cbm: {}
  lm4cv: {}
  res-cbm: {}
  vlg-cbm: {box_threshold: [0.15, {quantile: 0.25}]}  # The authors', and one that suits any detector.
  dcbm: {}
  linear-probe: {features: embedding}
  probe-before-projection: {method: linear-probe, features: pooled}
trials: 20
pruning: none  # PS-CBM's trials are never pruned, so neither are its rivals'.
seeds: 4
