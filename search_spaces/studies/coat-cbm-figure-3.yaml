# CoAt-CBM, Figure 3: accuracy on each dataset, from 1 shot to all.
# The paper's text does not name its eight datasets. These are its nine but for SKIN-40, which has no public split.
# The paper gives no temperature, so that is searched. The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-figure-3
encoder: ViT-L-14/openai
datasets:
  aircraft: {}
  cifar10: {}
  cifar100: {}
  cub200: {}
  dtd: {}
  flowers102: {}
  food101: {}
  ucf101: {}
methods:
  coat-cbm:
    query_dim: 2048
    cco_weight: 0.5
  linear-probe: {}
  lora-lp: {}
shots: [1, 2, 4, 8, 16, all]
trials: 8
seeds: 4
