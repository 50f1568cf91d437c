concept_weight: {low: 0.1, high: 10, log: true}
orthogonality_weight: {low: 0.01, high: 1, log: true}
