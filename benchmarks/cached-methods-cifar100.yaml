# docs/results.md has this study's leaderboard, and describes the files that it expects in data/.
# Epochs are capped to suit two cores, and learning rates raised to make up for it.
name: cached-methods-cifar100
encoder: lite
datasets:
  cifar100:
    source: data/cifar100
    concepts: data/banks/CIFAR100_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR100_classes.txt
methods:
  ps-cbm: {}
  coat-cbm: {query_dim: 512}
  pcbm: {}
  pcbm-h: {}
  lf-cbm: {}
  labo: {epochs: 300, learning_rate: &quick {low: 5e-3, high: 1e-1, log: true}}
  lm4cv: {}
  res-cbm: {}
  hybrid-cbm: {epochs: 40, learning_rate: *quick}
  dn-cbm: {autoencoder_epochs: 15, autoencoder_batch_size: 256}
  v2c-cbm: {epochs: 300, learning_rate: *quick}
  dot-cbm: {epochs: 10, iterations: 20}
  linear-probe: {}
  probe-on-embedding: {method: linear-probe, features: embedding}
  zero-shot: {}
  majority: {}
trials: 3
seeds: 2
