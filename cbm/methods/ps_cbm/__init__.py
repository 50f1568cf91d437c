"""PS-CBM, of "Partially Shared Concept Bottleneck Models"."""
