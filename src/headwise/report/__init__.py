"""What the jobs' pages share: the shell, the viewer, and how tables, numbers and figures are shown."""
