"""The parts that methods are fitted with: the training loop, heads, concept maps and LoRA."""
