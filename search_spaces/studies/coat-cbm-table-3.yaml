# CoAt-CBM, Table 3: the concept losses, beside plain CLIP and two rivals.
# Concept precision needs no language model, and is not the paper's CDR. For that and CC, name a judge:
#   --set 'metrics=[cdr, cc]' --set 'judge={endpoint: URL, model: NAME, max_requests: COUNT}'
# The paper gives no temperature, so that is searched. The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-table-3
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
    concept_loss: {each: [contrastive, per-positive, bce, none]}
  zero-shot: {}
  labo: {}
  hybrid-cbm: {}
metrics: [concept_precision]
trials: 8
seeds: 4
