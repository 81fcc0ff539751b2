"""Which heads a model needs: estimated for all of them from gradients, and checked by exact ablation."""
