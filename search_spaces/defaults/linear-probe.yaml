inverse_penalty: {low: 1e-3, high: 1e3, log: true}
