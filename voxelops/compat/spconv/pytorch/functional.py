"""Adding sparse tensors whose sites differ."""

from voxelops.compat._core import add_on_union, addable
from voxelops.compat.spconv.pytorch.core import SparseConvTensor, distinct


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the union of the sites, sorted.

    If one operand has every site, the result takes its rows and keys, so that it can be inverted.
    """
    operands = [distinct(x) for x in tens]
    largest = max(operands, key=lambda x: x.features.shape[0])
    operands = [largest, *(x for x in operands if x is not largest)]
    features, sites, rows = add_on_union([x.features for x in operands], addable(operands))
    count = largest.features.shape[0]
    if features.shape[0] == count:
        return largest.replace_feature(features[rows[:count]])
    out = largest._moved(features, sites)
    out.indice_dict = {}
    return out


sparse_add_hash_based = sparse_add
