"""The client for KFP's MySQL database."""
