# PS-CBM, Figure 4: partially shared, independent and globally shared concepts.
# Each strategy is searched with the same budget, starting from the authors' settings.
version: 1
name: ps-cbm-figure-4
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
    sharing: {each: [partial, independent, global]}
trials: 10
seeds: 4
