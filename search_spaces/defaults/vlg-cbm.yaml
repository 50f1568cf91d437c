sparsity: {low: 1e-4, high: 1e-2, log: true}
