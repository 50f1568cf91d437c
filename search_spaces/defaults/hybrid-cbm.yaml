sparsity: {low: 1e-5, high: 1e-2, log: true}
learning_rate: {low: 1e-3, high: 1e-1, log: true}
