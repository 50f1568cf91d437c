"""Embedding tokenized texts, without their padding where it cannot affect the result."""

from typing import Any

import torch
from open_clip import CLIP
from open_clip.transformer import TextTransformer, text_global_pool
from torch import Tensor, nn

_BATCH = 64


def embed_texts(model: Any, tokens_NT: Tensor) -> Tensor:
    """What the model's `encode_text` gives, up to rounding.

    A causal tower reads its vector at a text's end token, which sees nothing after it. So its texts are batched by
    length and cut there. Any other tower keeps its padding.
    """
    lengths_N = _lengths(model, tokens_NT)
    if lengths_N is None:
        return torch.cat([model.encode_text(batch) for batch in tokens_NT.split(_BATCH)])
    order_N = lengths_N.argsort(stable=True)
    vectors = [_embed_cut(model, tokens_NT[rows, : int(lengths_N[rows].max())]) for rows in order_N.split(_BATCH)]
    return torch.cat(vectors)[order_N.argsort()]


def _lengths(model: Any, tokens_NT: Tensor) -> Tensor | None:
    """The number of tokens up to the one where each text's vector is read, or None if later ones may count."""
    tower: Any = getattr(model, "text", None)
    if type(model) is CLIP:
        tower, pooling, end = model, model.text_pool_type, model.text_eos_id
    elif type(tower) is TextTransformer and tower.cls_emb is None and not tower.output_tokens:
        pooling, end = tower.pool_type, tower.eos_id
    else:
        return None
    if tower.attn_mask is None or pooling not in ("argmax", "eos"):
        return None
    counts_NT = torch.arange(1, tokens_NT.shape[1] + 1, device=tokens_NT.device).expand_as(tokens_NT)
    return text_global_pool(counts_NT, tokens_NT, pooling, end)


def _embed_cut(model: Any, tokens_BT: Tensor) -> Tensor:
    if type(model) is not CLIP:
        return model.encode_text(tokens_BT)
    # CLIP's own `encode_text` takes only the whole context.
    length = tokens_BT.shape[1]
    states_BTD = model.token_embedding(tokens_BT) + model.positional_embedding[:length]
    states_BTD = model.transformer(states_BTD, attn_mask=model.attn_mask[:length, :length])
    pooled_BD = model.ln_final(text_global_pool(states_BTD, tokens_BT, model.text_pool_type, model.text_eos_id))
    if (projection := model.text_projection) is None:
        return pooled_BD
    return projection(pooled_BD) if isinstance(projection, nn.Linear) else pooled_BD @ projection
