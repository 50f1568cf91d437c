# docs/results.md has this study's leaderboard, and describes the files that it expects in data/.
# Epochs are capped to suit two cores, and learning rates raised to make up for it.
name: every-method-cifar10
encoder: lite
datasets:
  cifar10:
    source: data/cifar10
    concepts: data/banks/CIFAR10_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR10_classes.txt
methods:
  ps-cbm: {}
  coat-cbm: {query_dim: 512}
  pcbm: {}
  pcbm-h: {}
  lf-cbm: {}
  labo: {epochs: 300, learning_rate: &quick {low: 5e-3, high: 1e-1, log: true}}
  lm4cv: {}
  res-cbm: {}
  hybrid-cbm: {epochs: 60, learning_rate: *quick}
  dn-cbm: {autoencoder_epochs: 15, autoencoder_batch_size: 256}
  v2c-cbm: {epochs: 300, learning_rate: *quick}
  dot-cbm: {epochs: 10, iterations: 20}
  dcbm: {epochs: 30, batch_size: 128}
  lora-lp: {epochs: 1, lora_layers: 4, lora_rank: 8, learning_rate: 1e-4}
  coat-cbm-lora: {method: coat-cbm, module: lora, epochs: 1, lora_layers: 4, batch_size: 32, cco_weight: 0.5, temperature: 0.1, head_learning_rate: 0.01}
  linear-probe: {}
  probe-on-embedding: {method: linear-probe, features: embedding}
  zero-shot: {}
  majority: {}
trials: 3
seeds: 2
