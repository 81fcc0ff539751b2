"""What each head attends to, beyond chance."""
