"""The paper's model on a GPU host with no network. docs/gpu.md is the manual.

`packing` runs at home. `launcher` is the packed file's entry point, and runs `worker`, which uses the rest.
"""
