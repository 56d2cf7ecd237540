"""The ops of neural networks and their optimizers."""
