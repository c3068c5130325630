"""Adding sparse tensors whose sites differ."""

import functools

from voxelops.compat.spconv.pytorch.core import SparseConvTensor, distinct
from voxelops.sparse import SparseTensor
from voxelops.sparse.arithmetic import check_operands
from voxelops.sparse.union import add_on_union


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the union of the sites, sorted.

    If one operand has every site, the result takes its rows and keys, so that it can be inverted.
    """
    tensors = [x._at(*distinct(x._features, x.sites)) for x in tens]
    if tensors[0].status is not None:
        return functools.reduce(SparseTensor.__add__, tensors)
    tensors.sort(key=lambda x: -x._features.shape[0])
    largest, count = tensors[0], tensors[0]._features.shape[0]
    operands = [x._features for x in tensors], [x.sites for x in tensors]
    check_operands(*operands)
    features, sites, rows = add_on_union(*operands)
    if features.shape[0] == count:
        return largest.replace_feature(features[rows[:count]])
    out = largest._at(features, sites)
    out.indice_dict = {}
    return out


sparse_add_hash_based = sparse_add
