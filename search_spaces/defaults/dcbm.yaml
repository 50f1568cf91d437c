sparsity: {low: 1e-6, high: 1e-3, log: true}
learning_rate: {low: 1e-4, high: 1e-2, log: true}
