# The paper's τ_merge of 0.9996 to 0.9999 suits OpenAI's ViT-B/16 alone, so quantiles stand in.
# They are a short list because trials that agree on it and on K share their concept layer.
merge_threshold: {quantile: [0.5, 0.7, 0.8, 0.9]}
max_exclusive: {low: 0, high: 8}
sparsity: {low: 1e-5, high: 1e-2, log: true}
