"""Reverse-mode autodiff. The runtime calls it only for tensors that require gradients."""
