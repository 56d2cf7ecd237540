"""Making tensors, copying them, and the containers that hold them."""
