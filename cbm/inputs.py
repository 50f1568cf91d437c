"""The names of the kinds of input that a method can read."""

Input = str
"""The input that a method reads: `embedding`, an image's vector after the encoder's projection; `pooled`, before it;
`tokens(...)`; `values(...)`; or `pixels`, read from the shards as height × width × 3 values from 0 to 255."""
PIXELS = "pixels"


def tokens(grid: int | None = None) -> Input:
    """The name of the token input: the global token, then the patches, averaged down to `grid` × `grid` if given."""
    return "tokens" if grid is None else f"tokens-{grid}"


def values(grid: int | None = None) -> Input:
    """The name of the input in the image-text space: the embedding, then each patch by the last block's value path.

    That path has neither attention nor residual, as in MaskCLIP, so a patch's vector tells what lies at its place.
    """
    return "values" if grid is None else f"values-{grid}"


def base_and_grid(kind: Input) -> tuple[Input, int | None]:
    """The input that this one is averaged down from, and the side of its grid. With no grid, the input itself."""
    base, _, grid = kind.partition("-")
    return base, int(grid) if grid else None
