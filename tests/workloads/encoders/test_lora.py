import numpy as np
import pytest
import torch
from generated import write_checkpoint, write_images

from cbm.errors import Damaged
from cbm.fitting.lora import Lora
from workloads.datasets.manifests import pack
from workloads.datasets.shard_rows import PixelRows
from workloads.datasets.shards import shard_file
from workloads.encoders.encoder import Encoder
from workloads.images.decoding import decode
from workloads.sources.image_folders import list_images


@pytest.mark.parametrize(("tower", "targets"), [("vit", 2), ("resnet", 7), ("timm-vit", 6), ("timm-resnet", 10)])
def test_with_b_at_zero_the_features_are_the_frozen_encoders_and_every_target_then_learns(
    tmp_path, home, tower, targets
):
    encoder = Encoder(home, write_checkpoint(tmp_path, tower), torch.device("cpu"))
    side = np.max(encoder.tower.visual.image_size)
    pixels = torch.randint(256, (2, side, side, 3), dtype=torch.uint8)
    frozen = encoder.images([pixels.numpy()], ["pooled"])["pooled"]
    lora = Lora.started(encoder.fresh_tower(), 2, None)
    assert torch.equal(lora(pixels.float())["pooled"].half(), frozen)
    lora(pixels.float())["pooled"].square().sum().backward()
    assert [bool(update.grad.any()) for update in lora.updates] == [False, True] * targets
    torch.optim.Adam(lora.parameters(), 0.05).step()
    loaded = Lora(**lora.arguments)
    loaded.load_state_dict(lora.state_dict())
    loaded.attach(encoder.fresh_tower())
    assert torch.equal(loaded(pixels.float())["pooled"], lora(pixels.float())["pooled"])
    assert not torch.allclose(lora(pixels.float())["pooled"].half(), frozen, atol=1e-2)
    assert torch.equal(encoder.images([pixels.numpy()], ["pooled"])["pooled"], frozen)


def test_pixels_come_from_the_shards_in_any_order_and_are_checked(tmp_path, home):
    listing = list_images(write_images(tmp_path / "in"))
    manifest, rows = pack(home, listing), np.array([3, 50, 95])
    pixels = PixelRows(home, manifest, rows, lambda image: image)
    expected = [np.asarray(decode((listing.root / listing.files[row]).read_bytes())) for row in (95, 3)]
    assert np.array_equal(pixels[torch.tensor([2, 0])], expected)
    shard = home.path(shard_file(manifest.shards[0]))
    shard.write_bytes(shard.read_bytes().replace(b"IEND", b"IENd"))
    with pytest.raises(Damaged, match=shard.name):
        pixels[torch.tensor([0])]
