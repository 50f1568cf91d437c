# CoAt-CBM, Figure 6: sensitivity to the query dimension and to the concept loss's weight, on CUB-200.
# With one trial, every other setting is the method's default, which is the paper's where it gives one.
# The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-figure-6
encoder: ViT-L-14/openai
datasets:
  cub200: {}
methods:
  coat-cbm:
    query_dim: {each: [512, 1024, 1536, 2048, 2560, 3072, 3584]}
  coat-cbm-2048:
    method: coat-cbm
    query_dim: 2048
    cco_weight: {each: [0, 0.1, 0.3, 0.5, 0.7, 0.9]}
trials: 1
seeds: 4
