# Two built-in datasets and a stand-in encoder: small enough for a laptop, and no result for a paper.
version: 1
name: demo
encoder: lite
datasets:
  digits: {}
  generated-scenes: {}
methods:
  ps-cbm: {}
  coat-cbm: {query_dim: 128, epochs: 20}  # A short schedule, to keep the demo quick.
  linear-probe: {}
  zero-shot: {}
  majority: {}
trials: 6
seeds: 2
