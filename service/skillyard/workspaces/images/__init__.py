"""What containers are made of: the names of images, and those that this machine keeps for bubblewrap."""
