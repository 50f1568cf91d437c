# CoAt-CBM, Figure 7: ImageNet at 200 to 1,000 classes.
# Its tokens take about 700 GB.
# With one trial, every setting is the method's default, which is the paper's where it gives one.
# The paper's banks are not public, so the catalog's stand in.
version: 1
name: coat-cbm-figure-7
encoder: ViT-L-14/openai
datasets:
  imagenet: {}
methods:
  coat-cbm: {}
  hybrid-cbm: {match_query_dim: 2048}
class_counts: [200, 400, 600, 800, 1000]
metrics: [parameters, fit_seconds, peak_memory]
trials: 1
seeds: 4
