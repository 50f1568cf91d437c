# Only the head is searched. The other settings trade accuracy against truth, so a search for accuracy must leave them.
sparsity: {low: 1e-4, high: 1e-2, log: true}
