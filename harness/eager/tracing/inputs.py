"""The inputs of a traced call."""

from collections.abc import Sequence

from torch import Tensor

from fusecheck.eager.arguments import layout_of, storage_id
from fusecheck.ir.case import Call, Number, View


class Untraceable(Exception):
    """The function cannot be held as a program. The message is a clause: "it uses ..."."""


class Inputs:
    """The inputs of one traced call, over copies of their storages that nothing writes to."""

    def __init__(self) -> None:
        self.places: list[View | Number] = []
        self.storages: list[Tensor] = []
        # By storage. Holding a tensor keeps its storage's id from being used again.
        self._positions: dict[int, tuple[int, Tensor]] = {}

    @property
    def call(self) -> Call:
        """The layouts and numbers, to be laid over `copied()`."""
        return Call(tuple(self.places), ())

    def copied(self) -> list[Tensor]:
        return [storage.clone() for storage in self.storages]

    def restore(self) -> None:
        """Undo what has been written to the tensors since they were added."""
        for position, tensor in self._positions.values():
            tensor.untyped_storage().copy_(self.storages[position].untyped_storage())

    def holds(self, tensor: Tensor) -> bool:
        return storage_id(tensor) in self._positions

    def add(self, value: Tensor | Number) -> None:
        if not isinstance(value, Tensor):
            self.places.append(value)
            return
        if value.is_conj() or value.is_neg():
            raise Untraceable("an input is a lazily conjugated view")
        position, _ = self._positions.setdefault(storage_id(value), (len(self.storages), value))
        if position == len(self.storages):
            self.storages.append(value.detach().new_empty(0).set_(value.untyped_storage()).clone())
        if value.dtype != self.storages[position].dtype:
            raise Untraceable("inputs of different dtypes share a storage")
        self.places.append(View(position, layout_of(value)))

    def extended(self, values: Sequence[Tensor | Number]) -> "Inputs":
        more = Inputs()
        more.places, more.storages = list(self.places), list(self.storages)
        for value in values:
            more.add(value)
        return more
