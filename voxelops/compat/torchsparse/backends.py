"""torchsparse 2.1's settings. Only `allow_tf32` has an effect."""

allow_tf32 = True
allow_fp16 = True
benchmark = False
hash_rsv_ratio = 2
