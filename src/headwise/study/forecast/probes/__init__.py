"""Each probe rehearses a stage in a process of its own, and scales what it measured up to the whole stage."""
