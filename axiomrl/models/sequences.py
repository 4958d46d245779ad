"""Rows that are picked from sequences, so that a recurrent network can take them as it takes single rows.

`policy.prepare` keeps track of where such rows lie, and a trunk that is called on the result unrolls its core
along their sequences. So one `learn` serves an algorithm with and without a core.
"""

from torch import Tensor

from axiomrl.device.staging import Tensors


class PickedRows(dict[str, Tensor]):
    """Tensors [N, ...] of the rows at `places` [N], among `sequences` [T, B, ...] that are flattened.

    `flat` holds those tensors for all T x B rows.
    """

    def __init__(self, flat: Tensors, sequences: Tensors, places: Tensor) -> None:
        super().__init__({name: values.index_select(0, places) for name, values in flat.items()})
        self.flat = flat
        self.sequences = sequences
        self.places = places
