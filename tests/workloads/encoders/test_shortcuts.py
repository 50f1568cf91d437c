"""Each quicker way through an encoder gives what open_clip's plain one does."""

import numpy as np
import open_clip
import pytest
import torch
from generated import TOWERS, write_checkpoint
from PIL import Image
from torch import nn
from torchvision.transforms import Compose

from workloads.encoders.encoder import Encoder
from workloads.encoders.onednn import on_onednn
from workloads.encoders.resizing import in_torch
from workloads.encoders.texts import embed_texts


@pytest.mark.parametrize("kind", [open_clip.CLIP, open_clip.CustomTextCLIP])
@pytest.mark.parametrize(
    ("settings", "cut"),
    [
        ({}, True),
        ({"pool_type": "eos", "eos_id": 49407, "proj_bias": True}, True),
        ({"proj_type": "none"}, True),
        ({"no_causal_mask": True}, False),
        ({"pool_type": "last"}, False),
    ],
)
def test_only_causal_texts_are_cut_and_all_keep_their_vectors_and_order(kind, settings, cut, device):
    torch.manual_seed(0)
    text_cfg = {"context_length": 16, "width": 16, "heads": 2, "layers": 2} | settings
    model = kind(16, TOWERS["vit"], text_cfg).eval().requires_grad_(False).to(device)
    texts = [f"{n} " + "leaf " * (30 if n == 5 else n % 4) for n in range(100)] + [""]
    tokens, widths = open_clip.SimpleTokenizer(context_length=16)(texts).to(device), []
    expected = model.encode_text(tokens)
    getattr(model, "text", model).transformer.register_forward_pre_hook(
        lambda _, given: widths.append(given[0].shape[1])
    )
    torch.testing.assert_close(embed_texts(model, tokens), expected)
    assert widths == ([6, 16] if cut else [16, 16])


@pytest.mark.parametrize("tower", ["vit", "vit-averaged", "resnet"])
def test_a_feature_is_the_same_whichever_others_are_wanted(tmp_path, home, tower, device):
    encoder = Encoder(home, write_checkpoint(tmp_path, tower), device)
    side = np.max(encoder.tower.visual.image_size)
    pixels = [np.random.RandomState(0).randint(0, 256, (5, side, side, 3), dtype=np.uint8)]
    together = encoder.images(pixels, ["embedding", "pooled", "tokens", "values"])
    for kind, expected in together.items():
        assert torch.equal(encoder.images(pixels, [kind])[kind], expected)


def test_the_last_blocks_patches_are_computed_only_for_tokens(home, tiny_encoder):
    encoder, widths = Encoder(home, tiny_encoder, torch.device("cpu")), []
    last = encoder.tower.visual.transformer.resblocks[-1]
    last.mlp.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[1]))
    for kinds in (["embedding", "pooled", "values"], ["tokens"]):
        encoder.images([np.zeros((2, 32, 32, 3), np.uint8)], kinds)
    assert widths == [1, 1, 16]


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL to replace")
@pytest.mark.parametrize(
    ("layer", "shape", "rerouted"),
    [
        (nn.Linear(6, 5), (3, 20, 6), True),
        (nn.Linear(6, 1, bias=False), (40, 6), True),
        (nn.Linear(6, 5), (3, 6), False),
        (nn.Linear(6, 5).double(), (40, 6), False),
        (nn.Conv2d(6, 5, 1), (2, 6, 4, 3), True),
        (nn.Conv2d(6, 5, 1, stride=2), (2, 6, 4, 3), False),
        (nn.Conv2d(6, 4, 1, groups=2), (2, 6, 4, 3), False),
        (nn.Conv2d(6, 5, 3), (2, 6, 4, 3), False),
    ],
)
@pytest.mark.parametrize("instructions", ["AVX512", "AVX2"])
def test_onednn_gives_the_same_outputs_and_gradients(layer, shape, rerouted, instructions, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    calls, convolve = [], torch.mkldnn_convolution
    monkeypatch.setattr(torch, "mkldnn_convolution", lambda *given: calls.append(1) or convolve(*given))
    given = torch.randn(shape[::-1], dtype=layer.weight.dtype).permute(*range(len(shape))[::-1]).requires_grad_()

    def results():
        output = layer(given)
        return output, *torch.autograd.grad(output.square().mean(), [given, *layer.parameters()])

    expected = results()
    with on_onednn(torch.device("cpu")):
        torch.testing.assert_close(results(), expected)
    assert len(calls) == (rerouted and (instructions == "AVX512" or isinstance(layer, nn.Conv2d)))


@pytest.mark.parametrize("size", [(500, 375), (375, 501), (32, 32), (224, 300), (1501, 97)])
@pytest.mark.parametrize("options", [{}, {"resize_mode": "squash"}, {"interpolation": "bilinear"}])
def test_resizing_in_torch_is_within_two_levels_of_pillow(size, options):
    geometry = Compose(open_clip.image_transform(224, is_train=False, **options).transforms[:-2])
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (*size[::-1], 3), dtype=np.uint8))
    differences = np.abs(in_torch(geometry)(image).astype(int) - np.asarray(geometry(image)))
    assert differences.max() <= 2
    assert differences.mean() < 0.05


def test_steps_that_torch_lacks_are_left_to_pillow():
    assert in_torch(Compose(open_clip.image_transform(224, False, resize_mode="longest").transforms[:-2])) is None
