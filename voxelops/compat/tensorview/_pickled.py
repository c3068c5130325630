"""What spconv's pickled layers name in cumm's compiled module."""


class Activation:
    """A fused activation's number, where 0 is none."""

    def __setstate__(self, value: int) -> None:
        self.value = value

    def __getstate__(self) -> int:
        return self.value

    def __int__(self) -> int:
        return self.value
