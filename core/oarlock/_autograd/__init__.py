"""Reverse-mode gradients. The runtime comes here only for tensors that need one."""
