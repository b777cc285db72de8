"""The process that torchrun starts for each rank."""
