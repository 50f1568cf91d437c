# The study behind docs/results.md, which describes the files that it expects in data/.
name: three-subsets
encoder: lite
datasets:
  cifar10:
    source: data/cifar10
    concepts: data/banks/CIFAR10_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR10_classes.txt
  cifar100:
    source: data/cifar100
    concepts: data/banks/CIFAR100_concepts_gpt-4o_final.json
    classes: data/banks/CIFAR100_classes.txt
  flowers102:
    source: data/flowers102
    concepts: data/banks/Flower102_concepts_gpt-4o_final.json
    classes: data/banks/Flower102_classes.txt
methods:
  ps-cbm: {}
  coat-cbm: {}
  linear-probe: {}
  zero-shot: {}
  majority: {}
trials: 6
seeds: 2
