# PS-CBM, Table 4: CLIP score on three specialised datasets.
# With one trial, every setting is the authors' own for each dataset.
version: 1
name: ps-cbm-table-4
encoder: RN50/openai
scorer: ViT-B-16/openai
datasets:
  dtd: {}
  resisc45: {}
  ucf101: {}
methods:
  ps-cbm: {}
metrics: [clip_score]
trials: 1
seeds: 4
