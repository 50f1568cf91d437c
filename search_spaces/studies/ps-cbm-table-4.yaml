# PS-CBM, Table 4: CLIP score on three specialised datasets.
# With one trial, every setting is the authors' preset or the default. dn-cbm has no CLIP score, since no class owns its units.
# Every row draws on PS-CBM's banks, where the paper's rivals had banks and vocabularies of their own.
version: 1
name: ps-cbm-table-4
encoder: RN50/openai
scorer: ViT-B-16/openai
datasets:
  dtd: {}
  resisc45: {}
  ucf101: {}
methods:
  ps-cbm: {preconditioned: false}  # The authors' training, which takes far longer.
  lf-cbm: {activation_threshold: 0.25}
  labo: {}
  dn-cbm: {}
  v2c-cbm: {}
metrics: [clip_score]
trials: 1
seeds: 4
