# Both methods with a real CLIP on CIFAR-10 at 100 shots, sized for a laptop.
version: 1
name: cifar10-quickstart
encoder: ViT-B-32/openai
datasets:
  cifar10: {}
methods:
  ps-cbm: {}
  coat-cbm: {query_dim: 512}
  linear-probe: {}
  zero-shot: {}
shots: [100]
trials: 4
seeds: 2
