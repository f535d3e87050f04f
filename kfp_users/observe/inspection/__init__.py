"""What `kfp-load inspect` reads: a server, its cluster and its database, without any load."""
