# docs/results.md has this study's figures, and describes the files that it expects in data/.
name: ps-cbm-ablations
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
  ps-cbm: {max_exclusive: {each: [0, 1, 2, 5, 8]}}
  independent: {method: ps-cbm, sharing: independent}
  global: {method: ps-cbm, sharing: global}
  shuffled: {method: ps-cbm, control: shuffled}
  random-words: {method: ps-cbm, control: random-words}
metrics: [nec, clip_score, concept_precision]
trials: 1
seeds: 2
