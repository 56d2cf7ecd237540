"""The functions of Paddle's top level, composed of oarlock's."""
