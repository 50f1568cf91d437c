sparsity: {low: 0.01, high: 10, log: true}
learning_rate: {low: 1e-3, high: 1e-1, log: true}
