"""What a study will need on this machine, from a rehearsal of a few steps of each stage."""
