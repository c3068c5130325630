"""The import paths of flash_attn. `_hook/imports.py` explains the tables."""

OVERLAYS: dict[str, tuple[str, list[str]]] = {
    "flash_attn": (".", []),
    "flash_attn.flash_attn_interface": (".", []),
}
PATCHES = {"flash_attn.flash_attn_interface": "._patches:ours_on_the_cpu"}
# transformers, diffusers and xformers would go on to its metadata and its compiled module.
UNLISTED = ["flash_attn"]
