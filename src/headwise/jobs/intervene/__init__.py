"""What ablate, attack, steer and importance share: their articles, their heads and their folder."""
