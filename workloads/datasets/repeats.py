"""Which test images repeat an image of training or validation."""

from workloads.storage import Value


class Repeats(Value):
    """Places in the test split."""

    exact: tuple[int, ...] = ()
    near: tuple[int, ...] = ()

    @property
    def places(self) -> list[int]:
        return [*self.exact, *self.near]
