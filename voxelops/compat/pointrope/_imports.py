"""The import paths of LitePT's pointrope. `_hook/imports.py` explains the tables."""

FALLBACKS = {"pointrope": "."}
