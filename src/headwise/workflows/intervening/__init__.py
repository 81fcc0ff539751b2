"""The interventions over a corpus: each module turns a Trial into tables."""
