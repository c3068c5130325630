"""FlexGEMM's curves, which are not supported. `voxelops.serialize` has curves of its own."""

from voxelops.compat._unsupported import unsupported

encode_seq = unsupported("flex_gemm's encode_seq")
decode_seq = unsupported("flex_gemm's decode_seq")
