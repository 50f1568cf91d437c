lora_rank: [2, 4, 8, 16]
learning_rate: {low: 1e-5, high: 1e-3, log: true}
