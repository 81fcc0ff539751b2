"""What a summary says when a head is forced onto other words."""
