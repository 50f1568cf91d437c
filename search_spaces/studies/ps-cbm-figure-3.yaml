# PS-CBM, Figure 3: accuracy and CEA against K, the exclusive concepts of a class.
# With one trial, every other setting is the authors' own for each dataset.
version: 1
name: ps-cbm-figure-3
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
    max_exclusive: {each: [0, 1, 2, 3, 4, 5, 6, 7, 8]}
trials: 1
seeds: 4
