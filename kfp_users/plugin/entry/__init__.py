"""Files for Locust to run by path. They have their own folder because Locust puts it on sys.path."""
