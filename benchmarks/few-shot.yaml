# docs/results.md has this study's figures, and describes the files that it expects in data/.
name: few-shot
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
  coat-cbm: {query_dim: 512}
  linear-probe: {}
shots: [1, 2, 4, 8, all]
trials: 1
seeds: 2
