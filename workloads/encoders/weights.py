"""Loading an open_clip model and its weights by an encoder's name. It never falls back on other weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained, download_pretrained_from_hf

from cbm.errors import InputError, Unavailable, suggestion
from workloads.encoders import lite
from workloads.encoders.info import HUB, LITE, LOCAL, files_digest, folder_files
from workloads.storage import Home, digest, file_digest, open_folder, store_folder

_LITE_FOLDER = "encoders/lite-1"
_FORMS = 'Give "model/weights" such as ViT-L-14/openai, hf-hub:REPOSITORY, local-dir:FOLDER or lite.'
_NO_TEXT_TOWER = {"context_length": 2, "vocab_size": 2, "width": 4, "heads": 1, "layers": 1}


def weightless_tower(name: str) -> Any:
    """Check a name and build its image tower on the meta device. No weights are fetched."""
    try:
        config = lite.CONFIG["model_cfg"] if name == LITE else open_clip.get_model_config(_split(name)[0])
        with torch.device("meta"):
            return open_clip.CLIP(config["embed_dim"], config["vision_cfg"], _NO_TEXT_TOWER).visual.eval()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"its open_clip configuration cannot be read ({_line(error)})") from error


def load_checkpoint(home: Home, name: str) -> tuple[Any, Any, Any, str]:
    """The model in evaluation mode, its image transform, its tokenizer, and a hash of what was loaded."""
    options: dict[str, Any] = {}
    try:
        if name == LITE:
            store_folder(home, _LITE_FOLDER, lite.assemble)
            folder = open_folder(home, _LITE_FOLDER)
            options["text_cfg"], name = lite.offline_text_config(folder), f"{LOCAL}{folder}"
        architecture, tag = _split(name)
        tagged = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
        # open_clip only warns when weights that were trained with QuickGELU meet a model without it.
        model, transform = open_clip.create_model_from_pretrained(
            architecture, tag, force_quick_gelu=tagged.get("quick_gelu", False), **options
        )
        tokenizer = open_clip.get_tokenizer(architecture)
        if name.startswith(LOCAL):
            fingerprint = files_digest(folder_files(name))
        else:
            weights = download_pretrained(tagged) if tag else download_pretrained_from_hf(name.removeprefix(HUB))
            config = open_clip.get_model_config(architecture)
            fingerprint = digest(file_digest(Path(weights)), config, open_clip.get_model_preprocess_cfg(model))
    except (InputError, Unavailable):
        raise
    except Exception as error:  # The hub, torch and safetensors each fail in their own way.
        raise InputError(
            f"its weights cannot be loaded ({_line(error)}). Check the files or the network; "
            "a downloaded copy can be given as local-dir:FOLDER"
        ) from error
    return model.eval(), transform, tokenizer, fingerprint


def load_tokenizer(home: Home, name: str) -> Any:
    try:
        if name == LITE:
            store_folder(home, _LITE_FOLDER, lite.assemble)
            name = f"{LOCAL}{open_folder(home, _LITE_FOLDER)}"
        return open_clip.get_tokenizer(_split(name)[0])
    except (InputError, Unavailable):
        raise
    except Exception as error:
        raise InputError(f"its tokenizer cannot be loaded ({_line(error)})") from error


def cut_texts(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """The texts that the tokenizer would cut short."""
    # A cut text's last place holds the end token, where with one more place it holds a word. Padding cannot
    # tell, since SigLIP pads with its end token.
    length, cut = tokenizer.context_length, []
    for start in range(0, len(texts), 1024):
        some = list(texts[start : start + 1024])
        differs = tokenizer(some)[:, -1] != tokenizer(some, context_length=length + 1)[:, length - 1]
        cut += [text for text, is_cut in zip(some, differs, strict=True) if is_cut]
    return cut


def _split(name: str) -> tuple[str, str | None]:
    """open_clip's model name, and the tag of its weights if it takes one."""
    if name.startswith((LOCAL, HUB)):
        return name, None
    architecture, _, tag = name.rpartition("/")
    known = [f"{model}/{weights}" for model, weights in open_clip.list_pretrained()]
    if name not in known:
        raise InputError(f"open_clip has no such weights. {_FORMS} {suggestion(name, [*known, LITE])}".rstrip("."))
    return architecture, tag


def _line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
