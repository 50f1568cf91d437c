# docs/results.md has this study's figures. The detector sees every training and validation image, so classes are few.
name: vlg-cbm
encoder: RN50/openai
scorer: ViT-B-16/openai
detector: google/owlvit-base-patch32
datasets:
  flowers102: {}
  ucf101: {source: data/UCF-101-midframes}
methods:
  vlg-cbm: {box_threshold: {each: [0.15, {quantile: 0.25}]}}
  linear-probe: {}
class_counts: 5
trials: 1
seeds: 1
