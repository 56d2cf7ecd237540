"""What `install` changes on classes that oarlock and Paddle code share."""
