"""The bridge to the native modules, the registration of operators, and argument checks."""
