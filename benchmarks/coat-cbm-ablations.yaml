# docs/results.md has this study's figures, and describes the files that it expects in data/.
name: coat-cbm-ablations
encoder: lite
datasets:
  cifar10:
    source: data/cifar10
    concepts: data/banks/CIFAR10_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR10_classes.txt
  flowers102:
    source: data/flowers102
    concepts: data/banks/Flower102_concepts_gpt-4o_final.json
    classes: data/banks/Flower102_classes.txt
methods:
  coat-cbm: {query_dim: 512, concept_loss: {each: [contrastive, per-positive, bce, none]}}
  grouped: {method: coat-cbm, query_dim: 512, query_ratio: 0.1}
  adapter: {method: coat-cbm, module: adapter}
  shuffled: {method: coat-cbm, query_dim: 512, control: shuffled}
  random-words: {method: coat-cbm, query_dim: 512, control: random-words}
  zero-shot: {}
metrics: [clip_score, concept_precision]
trials: 1
seeds: 2
