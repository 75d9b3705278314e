"""The public functions and classes, which `import netdiag` offers."""
