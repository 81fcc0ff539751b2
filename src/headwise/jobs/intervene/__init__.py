"""What the interventions share: their articles, their heads, their folder and their page. See job.py to add one."""
