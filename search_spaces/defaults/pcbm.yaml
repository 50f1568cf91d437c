sparsity: {low: 1e-6, high: 1e-2, log: true}
