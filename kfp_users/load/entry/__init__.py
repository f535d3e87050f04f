"""Files for Locust to run by path. It puts their folder on sys.path, so they have one to themselves."""
