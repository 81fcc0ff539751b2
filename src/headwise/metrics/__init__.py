"""What is measured of a head, and how the measures become tables and roles."""
