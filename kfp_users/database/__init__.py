"""The client for KFP's database, MySQL or MariaDB."""
