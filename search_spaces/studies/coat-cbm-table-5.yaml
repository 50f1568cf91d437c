# CoAt-CBM, Table 5: groups of concepts that share a query.
# The paper gives no temperature, so that is searched. The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-table-5
encoder: ViT-L-14/openai
datasets:
  cifar10: {}
  cifar100: {}
  cub200: {}
  dtd: {}
  food101: {}
  skin40: {}
methods:
  coat-cbm:
    query_dim: 2048
    cco_weight: 0.5
    query_ratio: {each: [0.01, 0.1, 0.5, 1]}
  linear-probe: {}
  hybrid-cbm: {}
trials: 8
seeds: 4
