# docs/performance.md has this study's figures, and docs/results.md describes the files that it expects in data/.
name: class-counts
encoder: lite
datasets:
  cifar100:
    source: data/cifar100
    concepts: data/banks/CIFAR100_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR100_classes.txt
methods:
  coat-cbm: {query_dim: 512}
  linear-probe: {}
class_counts: [20, 60, 100]
metrics: [parameters, fit_seconds, peak_memory]
trials: 1
seeds: 1
