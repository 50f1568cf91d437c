"""Which test images repeat an image of training or validation."""

from workloads.storage import Value


class Repeats(Value):
    """The positions in the test split of the exact copies, and of the near ones."""

    exact: tuple[int, ...] = ()
    near: tuple[int, ...] = ()

    @property
    def places(self) -> list[int]:
        return [*self.exact, *self.near]
