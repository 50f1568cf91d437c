# CoAt-CBM, Table 4: an adapter, or LoRA, in place of concept-wise attention.
# The paper gives no temperature, so that is searched. The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-table-4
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
    module: {each: [attention, adapter, lora]}
trials: 8
seeds: 4
