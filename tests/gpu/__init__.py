"""`make test-gpu`: the suite on one GPU, within ten minutes and with no network."""
