"""Loading an open_clip model and its weights by an encoder's name. It never falls back on other weights."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError
from open_clip.constants import HF_SAFE_WEIGHTS_NAME, HF_WEIGHTS_NAME

from cbm.errors import InputError, Unavailable, suggestion
from workloads.encoders import lite
from workloads.encoders.info import HUB, LITE, LOCAL, files_digest, folder_files
from workloads.storage import Home, digest, file_digest, open_folder, store_folder

log = logging.getLogger(__name__)

_LITE_FOLDER = "encoders/lite-1"
_FORMS = 'Give "model/weights" such as ViT-L-14/openai, hf-hub:REPOSITORY, local-dir:FOLDER, timm:NAME or lite.'
_NO_TEXT_TOWER = {"context_length": 2, "vocab_size": 2, "width": 4, "heads": 1, "layers": 1}
_HASHED = """
    act_kwargs attentional_pool attn_pooler_heads context_length cross_attn_ratio custom_text embed_cls embed_dim eos_id
    final_ln_after_pool head_width heads hf_model_name hf_pooler_type hf_proj_type hf_tokenizer_name image_seq_len
    image_size init_logit_bias layers mlp_ratio multimodal_cfg no_causal_mask no_ln_pre norm_kwargs output_tokens
    patch_size pool_type proj_bias proj_type quick_gelu text_cfg timm_drop timm_drop_path timm_model_name
    timm_model_pretrained timm_pool timm_proj tokenizer_kwargs use_pad_mask vision_cfg vocab_size width
    size mode mean std interpolation resize_mode fill_color
""".split()  # noqa: SIM905
"""The settings of open_clip 4.3's pretrained models and preprocessing. A change here renames stored features."""


@contextmanager
def loading(part: str, remedy: str = "Check the files or the network") -> Iterator[None]:
    """Turn a failure to load a part of an encoder into an InputError. Its caller adds the encoder's name."""
    try:
        yield
    except (InputError, Unavailable):
        raise
    except Exception as error:  # The hub, torch and safetensors each fail in their own way.
        raise InputError(f"its {part} cannot be loaded ({' '.join(str(error).split())[:300]}). {remedy}") from error


def weightless_tower(name: str) -> Any:
    """Check a name and build its image tower on the meta device. No weights are fetched."""
    with loading("open_clip configuration"):
        config = lite.CONFIG["model_cfg"] if name == LITE else open_clip.get_model_config(_split(name)[0])
        with torch.device("meta"):
            return open_clip.CLIP(config["embed_dim"], config["vision_cfg"], _NO_TEXT_TOWER).visual.eval()


def load_checkpoint(home: Home, name: str) -> tuple[Any, Any, Any, str]:
    """The model in evaluation mode, its image transform, its tokenizer, and a hash of what was loaded."""
    options: dict[str, Any] = {}
    with loading("weights", "Check the files or the network; a downloaded copy can be given as local-dir:FOLDER"):
        if name == LITE:
            folder = _lite_folder(home)
            options["text_cfg"], name = lite.offline_text_config(folder), f"{LOCAL}{folder}"
        architecture, tag = _split(name)
        tagged = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
        weights = None if name.startswith(LOCAL) else _fetch_weights(name, tagged)
        # open_clip only warns when weights that were trained with QuickGELU meet a model without it.
        model, transform = open_clip.create_model_from_pretrained(
            architecture, tag, force_quick_gelu=tagged.get("quick_gelu", False), **options
        )
        tokenizer = open_clip.get_tokenizer(architecture)
        if weights is None:
            fingerprint = files_digest(folder_files(name))
        else:
            # A repository's configuration is its own file, which no upgrade of open_clip changes.
            config, preprocess = open_clip.get_model_config(architecture), open_clip.get_model_preprocess_cfg(model)
            fingerprint = digest(file_digest(weights), _hashed(config) if tag else config, _hashed(preprocess))
    return model.eval(), transform, tokenizer, fingerprint


def load_tokenizer(home: Home, name: str) -> Any:
    with loading("tokenizer"):
        return open_clip.get_tokenizer(f"{LOCAL}{_lite_folder(home)}" if name == LITE else _split(name)[0])


def cut_texts(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """The texts that the tokenizer would cut short."""
    # With more room, a cut text has more tokens. Its last place cannot tell: SigLIP pads with its end token, and
    # CLIPS ends every text with a class token.
    wider, cut = 2 * tokenizer.context_length, []
    padding = tokenizer([""], context_length=wider)[0, -2]
    for start in range(0, len(texts), 1024):
        some = list(texts[start : start + 1024])
        differs = (tokenizer(some) != padding).sum(1) < (tokenizer(some, context_length=wider) != padding).sum(1)
        cut += [text for text, is_cut in zip(some, differs, strict=True) if is_cut]
    return cut


def _lite_folder(home: Home) -> Path:
    store_folder(home, _LITE_FOLDER, lite.assemble)
    return open_folder(home, _LITE_FOLDER)


def _fetch_weights(name: str, tagged: Mapping[str, Any]) -> Path:
    """Download the safetensors file first, since open_clip would silently load a pickle if its own download failed.

    The pickle is used, with a warning, only if the repository has no safetensors file.
    """
    if "file" in tagged:
        return Path(tagged["file"])
    repository, file = os.path.split(tagged["hf_hub"]) if tagged else (name.removeprefix(HUB), "")
    safe = str(Path(file).with_suffix(".safetensors")) if file else HF_SAFE_WEIGHTS_NAME
    try:
        return Path(hf_hub_download(repository, safe))
    except EntryNotFoundError as error:
        pickled = file or HF_WEIGHTS_NAME
        cached = isinstance(try_to_load_from_cache(repository, pickled), str)
        if not (isinstance(error, RemoteEntryNotFoundError) or cached):  # The hub is out of reach.
            raise
        log.warning("%s has no %s, so the pickle %s is read, for its tensors alone.", repository, safe, pickled)
        return Path(hf_hub_download(repository, pickled))


def _hashed(config: Mapping[str, Any]) -> dict[str, Any]:
    """One of open_clip's configurations, without the settings that a later open_clip has added to it."""
    kept = {key: value for key, value in config.items() if key in _HASHED}
    return {key: _hashed(value) if key.endswith("_cfg") and value else value for key, value in kept.items()}


def _split(name: str) -> tuple[str, str | None]:
    """open_clip's model name, and the tag of its weights if it takes one."""
    if name.startswith((LOCAL, HUB)):
        return name, None
    architecture, _, tag = name.rpartition("/")
    known = [f"{model}/{weights}" for model, weights in open_clip.list_pretrained()]
    if name not in known:
        raise InputError(
            f"open_clip has no such weights. {_FORMS} {suggestion(_meant(name, known), [*known, LITE])}".rstrip(".")
        )
    return architecture, tag


def _meant(name: str, known: Sequence[str]) -> str:
    """The known name to suggest for another spelling of a model, such as ViT-B-16/openai for `ViT-B/16`."""

    def plain(text: str) -> str:
        return re.sub(r"^(openai)?(clip)?|patch|[^a-z0-9]", "", re.sub(r"\W", "", text.lower()).replace("_", ""))

    given = plain(name)
    for word, short in {"base": "b", "large": "l", "huge": "h", "resnet": "rn"}.items():
        given = given.replace(word, short)
    models = [model for model in {one.partition("/")[0] for one in known} if given.startswith(plain(model))]
    if not (model := max(models, key=len, default=None)):
        return name
    tags = [one.partition("/")[2] for one in known if one.startswith(f"{model}/")]
    return f"{model}/{next(iter(difflib.get_close_matches(given.removeprefix(plain(model)), tags, 1, 0.4)), tags[0])}"
