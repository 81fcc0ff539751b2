"""The models that Headwise trains from scratch, their attention and their beam search."""
