# PS-CBM, Table 5: the confidence threshold, from 0.1 to 0.3.
# With one trial, every other setting is the authors' own for each dataset.
version: 1
name: ps-cbm-table-5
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
  ps-cbm:
    preconditioned: false  # The authors' training, which takes far longer.
    confidence_threshold: {each: [0.1, 0.15, 0.2, 0.25, 0.3]}
trials: 1
seeds: 4
