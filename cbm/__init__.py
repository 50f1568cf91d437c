"""The science of concept bottleneck models, on plain tensors.

Tensor names end in their dimensions: N images, B batch, T tokens, D backbone width,
E image-text width, K query width, M concepts, C classes.
"""

from cbm.elastic_net import fit_elastic_net
from cbm.metrics import concept_efficient_accuracy
from cbm.selection import select_concepts

__all__ = ["concept_efficient_accuracy", "fit_elastic_net", "select_concepts"]
