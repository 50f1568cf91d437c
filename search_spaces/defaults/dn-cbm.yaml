sparsity: {low: 1e-3, high: 1, log: true}
learning_rate: {low: 1e-2, high: 1, log: true}
