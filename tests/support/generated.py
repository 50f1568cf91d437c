"""Generated inputs: image folders of tinted noise, and open_clip checkpoints with random weights."""

import io
import json
from functools import cache

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save

TINTS = {"red": (170, 90, 90), "green": (90, 170, 90), "blue": (90, 90, 170), "grey": (120, 120, 120)}
BANK = {
    "red": ["a warm tint", "like a brick", "a strong colour"],
    "green": ["like a leaf", "a strong colour", "a cool tint"],
    "blue": ["like the sea", "a cool tint", "a strong colour"],
    "grey": ["like a stone", "no colour at all"],
}
SPARSE = {"sparsity": {"low": 3e-3, "high": 3e-2, "log": True}}
"""The default spaces reach penalties so weak that a fit on these separable tints takes thousands of passes."""
_VIT = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}


def _timm(name, pool, proj):
    return {"timm_model_name": name, "timm_pool": pool, "timm_proj": proj, "image_size": 160}


TOWERS = {
    "vit": _VIT,
    "vit-averaged": {**_VIT, "pool_type": "avg", "final_ln_after_pool": True},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "head_width": 64, "patch_size": None},
    "timm-resnet": _timm("test_resnet", "avg", "linear"),
    "timm-convnext": _timm("test_convnext", "", "linear"),
    "timm-vit": _timm("test_vit", "token", None),
    "timm-siglip": _timm("test_vit3", "map", "none"),
}


def write_checkpoint(folder, tower, seed=0):
    config, weights = _checkpoint(tower, seed)
    torch.manual_seed(seed)  # What a test draws next is then the same, whether or not the weights were cached.
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_model.safetensors").write_bytes(weights)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


@cache
def _checkpoint(tower, seed):
    config = {
        "embed_dim": 96 if tower == "timm-siglip" else 24,
        "vision_cfg": TOWERS[tower],
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config)
    with torch.no_grad():
        # Fresh norms are the identity, behind which a skipped or doubled one could hide.
        for module in model.visual.modules():
            if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.1)
        # Without statistics from some images, a deep tower gives nearly the same features for all.
        size = TOWERS[tower]["image_size"]
        for _ in range(30 if "resnet" in tower else 0):
            model.visual.train()(torch.randn(4, 3, 1, 1) + 0.3 * torch.randn(4, 3, size, size))
    return config, save(model.state_dict())


def write_images(root, sizes=None, seed=0):
    """`sizes` gives each split's images per class. The split "" puts classes straight under the root."""
    for (split, name), images in _images(tuple((sizes or {"train": 12, "val": 6, "test": 6}).items()), seed).items():
        (root / split / name).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images):
            (root / split / name / f"{number:03d}.png").write_bytes(image)
    return root


@cache
def _images(sizes, seed):
    def png(tint):
        pixels, data = np.array(tint) + chance.normal(0, 22, 3) + chance.normal(0, 30, (20, 24, 3)), io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(data, "PNG")
        return data.getvalue()

    chance = np.random.RandomState(seed)
    return {(split, name): [png(tint) for _ in range(count)] for split, count in sizes for name, tint in TINTS.items()}


def write_dataset(folder, sizes=None, seed=0):
    """Images and their bank, as an entry of a study's `datasets`."""
    write_images(folder / "images", sizes, seed)
    (folder / "bank.json").write_text(json.dumps(BANK))
    return {"source": str(folder / "images"), "concepts": str(folder / "bank.json")}


def write_labels(folder):
    """Concept labels and points for `write_dataset`, as keys of its entry. One label in eight is not the class's."""
    chance, concepts = np.random.RandomState(0), list(dict.fromkeys(text for own in BANK.values() for text in own))
    labels, points = [["image", *concepts]], [["image", "part", "x", "y"]]
    for file in sorted((folder / "images").rglob("*.png")):
        name = file.relative_to(folder / "images").as_posix()
        labels.append([name, *(int((text in BANK[file.parent.name]) != (chance.rand() < 1 / 8)) for text in concepts)])
        points.append([name, "spot", chance.randint(2, 22), chance.randint(20)])
    parts = [["concept", "part"], *([text, "spot"] for text in concepts[:4])]
    for name, rows in {"labels": labels, "points": points, "parts": parts}.items():
        (folder / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    files = {name: str(folder / f"{name}.csv") for name in ("points", "parts")}
    return {"concept_labels": str(folder / "labels.csv"), "concept_points": files}


def write_detector(folder, kind):
    """A model of transformers with random weights: "grounding-dino", "owl" or "detr"."""
    import transformers as hf

    torch.manual_seed(0)
    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    body = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    words = sorted({word for name, texts in BANK.items() for text in (name, *texts) for word in text.split()})
    vocabulary = {f"[unused{n}]": n for n in range(1030)}
    # Grounding DINO finds a caption's phrases by the numbers that BERT has for these.
    for token, number in {"[PAD]": 0, "[UNK]": 100, "[CLS]": 101, "[SEP]": 102, "[MASK]": 103, ".": 1012}.items():
        vocabulary[token] = vocabulary.pop(f"[unused{number}]")
    vocabulary |= {word: 1030 + n for n, word in enumerate(words)}
    tokenizer, size = hf.BertTokenizer(vocabulary, model_max_length=16), {"shortest_edge": 64, "longest_edge": 96}
    text = small | {"vocab_size": len(vocabulary)}
    if kind == "detr":
        backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
        model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_queries=12, **body))
        processor = hf.DetrImageProcessor()
    elif kind == "owl":
        vision = small | {"image_size": 32, "patch_size": 8}
        model = hf.OwlViTForObjectDetection(hf.OwlViTConfig(text_config=text, vision_config=vision, projection_dim=32))
        processor = hf.OwlViTProcessor(hf.OwlViTImageProcessor(size={"height": 32, "width": 32}), tokenizer)
    else:
        backbone = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4])
        config = hf.GroundingDinoConfig(
            backbone_config=backbone,
            text_config=hf.BertConfig(**text),
            num_queries=5,
            max_text_len=12,
            num_feature_levels=3,
            **body,
        )
        model = hf.GroundingDinoForObjectDetection(config)
        processor = hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(size=size), tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return f"local-dir:{folder}"
