"""`meshproof gate`: a short run on a job's own nodes, with no runner."""
