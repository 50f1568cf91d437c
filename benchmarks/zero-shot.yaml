# docs/results.md has this study's figures, and describes the files that it expects in data/.
# The prompts are those of CLIP's authors, which open_clip's published figures use.
name: zero-shot
encoder: {each: [RN50/openai, ViT-B-16/openai]}
datasets:
  cifar10: {source: data/cifar10}
methods:
  zero-shot:
    templates:
      value:
        - a photo of a {}.
        - a blurry photo of a {}.
        - a black and white photo of a {}.
        - a low contrast photo of a {}.
        - a high contrast photo of a {}.
        - a bad photo of a {}.
        - a good photo of a {}.
        - a photo of a small {}.
        - a photo of a big {}.
        - a photo of the {}.
        - a blurry photo of the {}.
        - a black and white photo of the {}.
        - a low contrast photo of the {}.
        - a high contrast photo of the {}.
        - a bad photo of the {}.
        - a good photo of the {}.
        - a photo of the small {}.
        - a photo of the big {}.
shots: 1  # It trains on nothing, so this only spares encoding.
seeds: 1
