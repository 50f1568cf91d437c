sparsity: {low: 1e-5, high: 1e-2, log: true}
