# A method and a metric of your own, on built-in data with the stand-in encoder. Its figures are not for a paper.
name: example
encoder: lite
datasets:
  generated-scenes: {}
methods:
  mine: {method: ./my_method.py:METHOD}
  ps-cbm: {steps: 500}
  linear-probe: {}
metrics: [./my_metrics.py:top_two]
compare: [[mine, ps-cbm]]
trials: 4
seeds: 2
