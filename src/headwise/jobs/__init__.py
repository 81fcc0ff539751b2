"""What Headwise does. A job's folder holds its computation, tables, sentences and figures."""
