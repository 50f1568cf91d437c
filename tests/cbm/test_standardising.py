from dataclasses import replace

import numpy as np
import pytest
import torch
from planted_tasks import planted
from scipy.linalg import fractional_matrix_power
from torch.nn.functional import normalize

from cbm.fitting.standardising import StandardisingHead
from cbm.fitting.whitening import Whitening
from cbm.interface import Model, Split


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("concepts", [3, 12])
def test_whitening_is_the_inverse_root_of_the_texts_gram_matrix(concepts):
    vectors = 3 + random(concepts, 6)
    unit = normalize(vectors.double()).numpy()
    expected = fractional_matrix_power(unit @ unit.T + 0.01 * np.eye(concepts), -0.5)
    torch.testing.assert_close(Whitening(vectors, 0.01)(torch.eye(concepts)), torch.tensor(expected).float())


@pytest.mark.parametrize("ridge", [None, 0.01])
def test_the_folded_head_gives_the_trained_logits_from_the_raw_scores(ridge, device):
    vectors, scores = 3 + random(8, 6), (0.2 + 0.02 * random(40, 8, seed=1)).to(device)
    task = replace(planted("majority", device)[1], train=Split(torch.arange(40) % 4, scores))
    head, model = StandardisingHead(task, vectors, ridge), Model(8, 4).to(device)
    head.start(model.scores)
    head.fold_into(model, model.scores)
    assert head(scores).std() > 0.1
    torch.testing.assert_close(model(scores), head(scores), atol=1e-4, rtol=0)
