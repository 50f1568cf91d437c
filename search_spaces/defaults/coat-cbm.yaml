# Query width and λ follow the paper's sensitivity study. It gives no τ, so that range is ours.
query_dim: [512, 1024, 2048, 3072]
cco_weight: {low: 0, high: 0.9}
temperature: {low: 0.1, high: 0.5, log: true}
