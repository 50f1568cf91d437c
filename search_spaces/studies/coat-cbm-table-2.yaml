# CoAt-CBM, Table 2: accuracy on CIFAR-10, CIFAR-100 and CUB-200.
# The paper gives no temperature, so that is searched. The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-table-2
encoder: ViT-L-14/openai
datasets:
  cifar10: {}
  cifar100: {}
  cub200: {}
methods:
  coat-cbm:
    query_dim: 2048
    cco_weight: 0.5
  linear-probe: {}
  pcbm-h: {}
  pcbm: {}
  lf-cbm: {}
  labo: {}
  res-cbm: {}
  dot-cbm: {}
  hybrid-cbm: {}
trials: 8
seeds: 4
