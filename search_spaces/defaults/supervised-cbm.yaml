concept_weight: {low: 0.001, high: 1, log: true}
inverse_penalty: {low: 0.01, high: 100, log: true}
