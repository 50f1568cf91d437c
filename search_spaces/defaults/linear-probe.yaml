inverse_penalty: {low: 1e-3, high: 1e6, log: true}
