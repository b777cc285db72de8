"""One run, from starting its nodes to writing its reports."""
